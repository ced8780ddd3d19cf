"""What a sandbox's first process is told, and what it says at its end."""

import msgspec

STOP = b"s"
ENDING = "ending.json"
# Only the job's own processes have this variable. It names the run's folder.
MARK = "MLPROBE_TRIAL"
# Where the job sees the real folders that it shares with us. No job clears or searches /dev.
SHARED = "/dev/.mlprobe"


class Isolation(msgspec.Struct, frozen=True):
    files: bool = True  # and processes
    network: bool = True
    keeps_cgroups: bool = False  # for the lab's CPU limits
    # Those that an ordinary user may write in, under a folder of somebody else's.
    writable: list[str] = []


class Brief(msgspec.Struct, frozen=True):
    command: list[str]
    environment: dict[str, str]
    cwd: str
    folder: str
    cache: str  # it outlasts the run
    isolation: Isolation
    limit_s: float
    addresses: list[str]  # this machine's own
    user: tuple[int, int] | None  # the user and group to turn back into, from a namespace's root


class Ending(msgspec.Struct, frozen=True):
    exit_code: int | None = None  # `None` if the job was still running
    ran_s: float = 0.0
    refusal: str | None = None  # why the job was not started
    found_no_route: bool = False
    found_no_listener: bool = False  # ranks that start before their leader do so too
    hidden: list[str] = []  # file systems that take no overlay
