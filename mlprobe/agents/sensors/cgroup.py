"""The job's CPU quota, and the time for which it was throttled (cgroup v1 and v2)."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.recording.writer import Writer

ROOT = Path("/sys/fs/cgroup")


class Cgroup(Sensor):
    name = "cgroup"

    def __init__(self, writer: Writer, job_pid: int) -> None:
        super().__init__(writer)
        self._job_pid = job_pid
        self._limit: tuple[int, Path] | None = None

    def start(self) -> None:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has already ended
            self._limit = tightest_limit(ROOT, Path(f"/proc/{self._job_pid}/cgroup").read_text())
            self.delivered()  # no quota is an answer too

    def survey(self, t_us: int) -> None:
        if self._limit:
            millicores, folder = self._limit
            self.writer.add("cgroup", t_us, millicores, throttled_us(folder))

    finish = survey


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
