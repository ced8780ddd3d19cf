"""How much room a process has under its own limits, so that nothing of ours uses it up.

Each answer is by that process's view: its limits, user, cgroups and mounts. `math.inf` means no
limit. A process that has ended has no limit left to respect.
"""

import contextlib
import math
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mlprobe.errors import MlprobeError

CGROUPS = Path("/sys/fs/cgroup")
# A job starts tasks in bursts, faster than we can give ours back. So samplers and views stay out
# of the upper half of a limit, or out of this many tasks at the top of a large one.
_BURST_TASKS = 512
# The agent and the witness are two tasks in all, and stay until only this many are free.
_LAST_TASKS = 8


class Tasks(NamedTuple):
    """The tightest limit on processes and threads, which the kernel counts alike."""

    limit: float = math.inf
    used: int = 0
    setting: str = ""  # as the user would name it

    @property
    def free(self) -> float:
        return self.limit - self.used

    @property
    def spare(self) -> float:
        """How many a sampler or a view may start. Below 0, it gives back those that it has."""
        return self.free - min(self.limit / 2, _BURST_TASKS)

    @property
    def spare_for_agent(self) -> float:
        """The same, for the few processes without which nothing is recorded."""
        return self.free - _LAST_TASKS

    def __str__(self) -> str:
        return f"{self.setting} allows {self.limit:.0f} tasks, and {self.used} are in use"


def cgroup_root(pid: int, membership: str, ours: Path) -> Path:
    """Where this process's cgroups can be read. A container sees only its own, at the root, so
    those of a process in another container are read through that process's files."""
    lines = (line.split(":", 2) for line in membership.splitlines())
    deeper = [f"{controllers}{path}" for _, controllers, path in lines if path != "/"]
    is_visible = any("/.." not in part and os.path.isdir(f"{ours}/{part}") for part in deeper)
    if not deeper or is_visible or membership == _read("/proc/self/cgroup"):
        return ours
    theirs = Path(f"/proc/{pid}/root{ours}")
    return theirs if os.path.isdir(theirs) else ours


def tasks(*pids: int, inside: bool = False) -> Tasks:
    """The limit that a new task of ours would share with any of these processes.

    `inside` is for a thread that we would cause to start in them: then all their limits count.
    """
    own = os.getpid()
    folders = {folder for pid in pids for folder in _pids_cgroups(pid)}
    if not inside:
        folders &= set(_pids_cgroups(own))
    found = [Tasks(), *filter(None, map(_cgroup_tasks, folders))]

    everyones = _tasks_on_this_kernel()
    limits: dict[int, float] = {}
    for pid in pids:
        # Counting one user's tasks means reading all of /proc. Most limits are too far off.
        if (limit := _soft_limit(pid, "processes")) < everyones + 2 * _BURST_TASKS:
            user = _status(pid).get("Uid")
            if user is not None and (inside or user == os.getuid()) and not _is_exempt(user):
                limits[user] = min(limit, limits.get(user, math.inf))
    found += (Tasks(limit, _tasks_of(user), "`ulimit -u`") for user, limit in limits.items())
    return min(found, key=lambda one: one.free)


def prove_tasks(count: int) -> None:
    """Raise unless this process can start so many, and still leave the last ones to the job."""
    import resource  # not on Windows, where reports are made too

    if (found := tasks(os.getpid())).spare_for_agent < count:
        raise MlprobeError(f"{found}, which leaves no room for an agent")
    # In a container, /proc hides the user's tasks outside it. The kernel counts them all, so ask it
    # for one under a limit that is lower by as many as we need.
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    lowered = soft - count - _LAST_TASKS + 1
    if 0 < lowered <= _tasks_on_this_kernel():
        resource.setrlimit(resource.RLIMIT_NPROC, (lowered, hard))
        try:
            os.waitpid(os.fork() or os._exit(0), 0)
        except BlockingIOError:
            raise MlprobeError(f"`ulimit -u` allows {soft} tasks, and most are in use") from None
        finally:
            resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))


class TaskWatch:
    """`tasks`, for a caller that asks many times a second."""

    def __init__(self) -> None:
        self._found, self._counted_at, self._last_pid = Tasks(), -math.inf, 0

    def look(self, pids: Iterable[int]) -> Tasks:
        """It counts again each second, or sooner if enough tasks have started to fill the room."""
        started = abs(_last_pid() - self._last_pid) if self._found.limit < math.inf else 0
        if started > self._found.spare_for_agent or time.monotonic() > self._counted_at + 1:
            self._counted_at, self._last_pid = time.monotonic(), _last_pid()
            self._found = tasks(*pids)
        return self._found


def file_bytes(pid: int) -> float:
    """The largest file that it may write (`ulimit -f`). A write past that raises SIGXFSZ."""
    return _soft_limit(pid, "file size")


def descriptors(pid: int) -> float:
    """How many more files it may open (`ulimit -n`). 0 if we may not look."""
    limit = _soft_limit(pid, "open files")
    try:
        return limit - sum(int(name) < limit for name in os.listdir(f"/proc/{pid}/fd"))
    except OSError:
        return 0


def address_bytes(pid: int) -> float:
    """How much more memory it may map (`ulimit -v` and `ulimit -d`)."""
    status = _status(pid)
    return min(
        _soft_limit(pid, "address space") - status.get("VmSize", 0) * 1024,
        _soft_limit(pid, "data size") - status.get("VmData", 0) * 1024,
    )


def disk_bytes(pid: int, folder: str) -> int:
    """The free space in a folder, named as that process would name it. 0 if it is not there."""
    base = "root" if os.path.isabs(folder) else "cwd"
    try:
        space = os.statvfs(f"/proc/{pid}/{base}/{folder}")
    except OSError:
        return 0
    out_of_inodes = space.f_files and not space.f_favail
    return 0 if out_of_inodes or space.f_flag & os.ST_RDONLY else space.f_bavail * space.f_frsize


def _read(path: str | Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def _soft_limit(pid: int, name: str) -> float:
    # prlimit would need the process's own user, and this file does not.
    words = _read(f"/proc/{pid}/limits").partition(f"Max {name} ")[2].split(maxsplit=1)
    return int(words[0]) if words and words[0].isdigit() else math.inf


def _status(pid: int | str) -> dict[str, int]:
    """The first figure of each line that we use. For `Uid` that is the real one."""
    lines = (line.split() for line in _read(f"/proc/{pid}/status").split("\n"))
    wanted = ("Uid:", "Threads:", "VmSize:", "VmData:")
    return {words[0][:-1]: int(words[1]) for words in lines if words and words[0] in wanted}


def _tasks_on_this_kernel() -> float:
    words = _read("/proc/loadavg").split()
    return (int(words[3].partition("/")[2]) if words else 0) or math.inf  # sandboxes say 0


def _last_pid() -> int:
    return int(_read("/proc/loadavg").rpartition(" ")[2] or 0)


def _is_exempt(user: int) -> bool:
    """The machine's root is. The root of a user namespace is an ordinary user outside it."""
    return user == 0 and _read("/proc/self/uid_map").split()[:2] in ([], ["0", "0"])


def _tasks_of(user: int) -> int:
    statuses = (_status(name) for name in os.listdir("/proc") if name.isdigit())
    return sum(status.get("Threads", 1) for status in statuses if status.get("Uid") == user)


def _pids_cgroups(pid: int) -> Iterator[str]:
    # A container mounts its own cgroup as the root, so the deeper folders may not exist.
    membership = _read(f"/proc/{pid}/cgroup")
    root = cgroup_root(pid, membership, CGROUPS)
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "pids" in controllers.split(","):
            own = PurePosixPath(path)
            yield from (f"{root}/{controllers}{part}" for part in (own, *own.parents))


def _cgroup_tasks(folder: str) -> Tasks | None:
    with contextlib.suppress(ValueError):  # "max", or no such file
        limit = int(_read(f"{folder}/pids.max"))
        return Tasks(limit, int(_read(f"{folder}/pids.current")), "the cgroup's pids.max")
    return None
