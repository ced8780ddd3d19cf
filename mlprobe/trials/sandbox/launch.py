"""Starts a sandbox from the outside.

Its first process ends when its pipe from us closes. The kernel then ends every other process of its
pid namespace and frees what they wrote. So nothing is left behind, however we die.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Self

import msgspec
import psutil

from mlprobe import interpreter
from mlprobe.errors import MlprobeError
from mlprobe.trials.sandbox.brief import ENDING, SHARED, STOP, Brief, Ending, Isolation

_CAP_SYS_ADMIN = 21
_WAY_OUT = (
    "On Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0. In Docker:"
    " --privileged. An ordinary user needs Linux 5.11.\n"
    "To let every trial write your files and use the network, add --no-isolation."
)


def seen_inside(folder: Path, name: str, isolation: Isolation) -> str:
    """The job's path to the `run` or the `cache` folder."""
    return f"{SHARED}/{name}" if isolation.files else str(folder.absolute())


class Sandbox:
    """The command's output goes to `output.log` in its folder."""

    def __init__(
        self,
        command: list[str],
        environment: dict[str, str],
        folder: Path,
        cache: Path,
        isolation: Isolation,
        limit_s: float,
    ) -> None:
        self._folder, self._isolation = folder, isolation
        as_user = isolation.files and not _may_mount()
        brief = Brief(
            command,
            environment,
            os.getcwd(),
            os.path.realpath(folder),
            os.path.realpath(cache),
            isolation,
            limit_s,
            _own_addresses(),
            (os.geteuid(), os.getegid()) if as_user else None,
        )
        first = [*interpreter.command(), "-m", "mlprobe.trials.sandbox.first_process"]
        with (folder / "output.log").open("wb") as output:
            self._process = subprocess.Popen(
                [*_unshare(isolation, as_user), *first],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for us alone
            )
        # Unlike msgspec's own encoder, this one takes names that are not UTF-8.
        self._tell(json.dumps(msgspec.to_builtins(brief)).encode() + b"\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()

    def has_ended(self, within_s: float = 0) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(within_s)
        return self._process.returncode is not None

    def stop_job(self) -> None:
        """Kills the job, and lets whatever records it finish."""
        self._tell(STOP)

    def ending(self) -> Ending:
        """Call once it is closed. It raises if the job was never started."""
        try:
            ending = msgspec.convert(json.loads((self._folder / ENDING).read_text()), Ending)
        except FileNotFoundError:
            said = (self._folder / "output.log").read_text(errors="replace").strip()
            ending = Ending(refusal=said.rpartition("\n")[2] or "its first process was killed")
        if ending.refusal and self._isolation.files:
            raise _refusal(ending.refusal)
        if ending.refusal:
            raise MlprobeError(f"cannot start a trial: {ending.refusal}.")
        return ending

    def _tell(self, message: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(message)


def _refusal(why: str) -> MlprobeError:
    return MlprobeError(f"trials cannot be isolated here ({why}), so none was run.\n{_WAY_OUT}")


def _unshare(isolation: Isolation, as_user: bool) -> list[str]:
    if not isolation.files:
        return []
    if not (unshare := shutil.which("unshare")):
        raise _refusal("util-linux's `unshare` is not installed")
    command = [unshare, "--mount", "--ipc", "--uts", "--pid", "--kill-child", "--mount-proc"]
    if isolation.network:
        command.append("--net")
    if as_user:
        command.append("--map-root-user")
    return command


def _may_mount() -> bool:
    """Root needs no user namespace, and in one it could not read other users' files."""
    status = Path("/proc/self/status").read_text()
    return bool(int(status.split("CapEff:")[1].split()[0], 16) >> _CAP_SYS_ADMIN & 1)


def _own_addresses() -> list[str]:
    every = (one for addresses in psutil.net_if_addrs().values() for one in addresses)
    own = (one.address for one in every if one.family == socket.AF_INET)
    return [address for address in own if not address.startswith("127.")]
