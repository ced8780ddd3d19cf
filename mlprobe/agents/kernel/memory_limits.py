"""What limits a process's memory, and how often the kernel has killed for it (cgroup v1 and v2)."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from mlprobe.agents.kernel.headroom import CGROUPS

PROC = Path("/proc")
# By version: what the kernel cannot drop, in memory.stat. Version 1 calls anonymous memory `rss`.
_HELD = (("anon", "shmem"), ("total_rss", "total_shmem"))
# Above memory.high nothing is killed, but the job is slowed nearly to a halt.
_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
_KILLS = ("memory.events", "memory.oom_control")


class Limit(NamedTuple):
    limit_bytes: int
    used_bytes: int  # by everything under that limit, and not the job alone
    of_cgroup: bool
    own_cgroup_bytes: int  # of the process's innermost cgroup, or -1
    stalled_us: int  # the total for which that cgroup waited for memory, or -1


def counters(path: Path) -> dict[str, int]:
    """The lines of a file like memory.stat or /proc/meminfo, in bytes. None if it is not there."""
    try:
        lines = [line.split() for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {
        words[0].rstrip(":"): int(words[1]) << 10 * (words[-1] == "kB")
        for words in lines
        if len(words) > 1 and words[1].isdecimal()
    }


def memory_cgroups(membership: str, root: Path = CGROUPS) -> list[Path]:
    """From the innermost outwards. A container mounts its own as the root, and lacks the rest."""
    folders = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [root / controllers / part for part in (own, *own.parents)]
    return [folder for folder in folders if (folder / "memory.stat").exists()]


def membership_of(pid: int) -> str:
    try:
        return (PROC / str(pid) / "cgroup").read_text(errors="replace")
    except OSError:
        return ""


def tightest(cgroups: list[Path], proc: Path = PROC) -> Limit:
    machine = counters(proc / "meminfo")
    limit_bytes, limiting = machine["MemTotal"], None
    for folder in cgroups:  # of two equal limits, the outer one fills first
        for name in _LIMITS:
            with contextlib.suppress(OSError, ValueError):  # the other version's file, or "max"
                if (its_bytes := int((folder / name).read_text())) <= limit_bytes:
                    limit_bytes, limiting = its_bytes, folder
    held = {folder: _held_bytes(folder) for folder in {*cgroups[:1], limiting} if folder}
    available_bytes = machine.get("MemAvailable", machine["MemFree"])
    return Limit(
        limit_bytes,
        held[limiting] if limiting else limit_bytes - available_bytes,
        limiting is not None,
        held[cgroups[0]] if cgroups else -1,
        _stalled_us(cgroups[0]) if cgroups else -1,
    )


def _held_bytes(folder: Path) -> int:
    stat = counters(folder / "memory.stat")
    return max(sum(stat.get(key, 0) for key in keys) for keys in _HELD)


def _stalled_us(folder: Path) -> int:
    try:
        return int((folder / "memory.pressure").read_text().split("total=")[1].split()[0])
    except (OSError, IndexError, ValueError):  # version 1, or pressure accounting is off
        return -1


class KillCount:
    """Out-of-memory kills in a cgroup, or on the whole machine where the cgroup cannot say.

    A kill counts in its victim's cgroup, whichever limit was reached.
    """

    def __init__(self, cgroups: list[Path], proc: Path = PROC) -> None:
        self._paths = [folder / name for folder in cgroups[:1] for name in _KILLS]
        self._paths.append(proc / "vmstat")  # systemd removes a cgroup as soon as it is empty
        self._totals = self._read()

    def new(self) -> int:
        """Since the last call."""
        before, self._totals = self._totals, self._read()
        return next((n - before[path] for path, n in self._totals.items() if path in before), 0)

    def _read(self) -> dict[Path, int]:
        totals = ((path, counters(path).get("oom_kill")) for path in self._paths)
        return {path: total for path, total in totals if total is not None}
