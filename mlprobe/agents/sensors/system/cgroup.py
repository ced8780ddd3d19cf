"""The job's CPU quota, and the time for which it was throttled (cgroup v1 and v2)."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mlprobe.agents.kernel.headroom import cgroup_root
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.recording.writer import Writer

ROOT = Path("/sys/fs/cgroup")


class Cgroup(Sensor):
    """Follows the job's busiest process. Its cgroup need not be ours, nor its launcher's."""

    name = "cgroup"

    def __init__(self, writer: Writer, tree: Tree) -> None:
        super().__init__(writer)
        self._tree = tree
        self._followed: Process | None = None
        self._place = (ROOT, "")
        self._limit: tuple[int, Path] | None = None
        self._read_us = self._throttled_us = 0

    def survey(self, t_us: int) -> None:
        # The process may have ended, and its cgroup gone with it.
        with contextlib.suppress(OSError):
            self._follow()
        with contextlib.suppress(OSError):
            if self._limit:
                millicores, folder = self._limit
                before_us, self._read_us = self._read_us, throttled_us(folder)
                self._throttled_us += self._read_us - before_us
                self.writer.add("cgroup", t_us, millicores, self._throttled_us)

    finish = survey

    def _follow(self) -> None:
        busiest = max(self._tree.processes.values(), key=lambda p: p.cores_used, default=None)
        if not busiest:
            return
        followed = self._followed
        # Equals in different cgroups would otherwise take turns.
        if not (followed and followed.alive and 2 * followed.cores_used >= busiest.cores_used):
            followed = self._followed = busiest
        membership = Path(f"/proc/{followed.pid}/cgroup").read_text()
        place = (cgroup_root(followed.pid, membership, ROOT), membership)
        if place != self._place:
            limit = tightest_limit(*place)
            self._read_us = throttled_us(limit[1]) if limit else 0
            self._place, self._limit = place, limit
            self.delivered()  # no quota is an answer too

    def shortfall(self) -> str | None:
        if self._followed and not self.has_delivered and self._tree.most_cpu_us:
            return "The job's cgroup could not be read, so a quota reads as waiting for a core."
        return None


def tightest_limit(root: Path, membership: str) -> tuple[int, Path] | None:
    """The lowest quota of a cgroup and its parents, in millicores, and the folder that sets it."""
    folders = [folder for folder in ancestry(root, membership) if (folder / "cpu.stat").exists()]
    if not folders:
        raise Unavailable(
            "No cgroup CPU controller is visible, so a quota reads as waiting for a core."
            f" Mount it at {root}."
        )
    limits = [(quota, folder) for folder in folders if (quota := _millicores(folder))]
    return min(limits, default=None)


def throttled_us(folder: Path) -> int:
    counters = dict(line.split() for line in (folder / "cpu.stat").read_text().splitlines())
    return int(counters.get("throttled_usec", 0)) or int(counters.get("throttled_time", 0)) // 1000


def ancestry(root: Path, membership: str) -> Iterator[Path]:
    # A container mounts its own cgroup as the root, so the deeper folders may not exist.
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / controllers / part for part in (own, *own.parents))


def _millicores(folder: Path) -> int | None:
    if (folder / "cpu.max").exists():
        quota, period = (folder / "cpu.max").read_text().split()
    elif (folder / "cpu.cfs_quota_us").exists():
        quota, period = ((folder / f"cpu.cfs_{n}_us").read_text() for n in ("quota", "period"))
    else:
        return None
    return int(quota) * 1000 // int(period) if quota.strip().isdigit() else None
