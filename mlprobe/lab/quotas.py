"""A CPU limit for each node, where cgroups allow one."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from mlprobe.agents.sensors.system.cgroup import ROOT, ancestry
from mlprobe.errors import MlprobeError
from mlprobe.lab.plan import Plan

# With a short period a quota acts like a slower CPU, rather than like stops and starts.
_PERIOD_US = 10_000


@contextlib.contextmanager
def cgroups_for(plan: Plan) -> Iterator[list[str]]:
    """Each node's cgroup folder, or "" for no limit. They must be empty again by the end."""
    made: list[Path] = []
    try:
        folders = []
        for rank, cores in enumerate(plan.cores):
            if cores:
                made.append(_make(f"mlprobe-{plan.job_id}-{rank}", round(cores * _PERIOD_US)))
            folders.append(str(made[-1]) if cores else "")
        yield folders
    finally:
        for folder in made:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _make(name: str, quota_us: int) -> Path:
    # Version 2 gives controllers only to the children of a cgroup without processes, so look
    # upwards.
    for parent in ancestry(ROOT, Path("/proc/self/cgroup").read_text()):
        if not (parent / "cgroup.procs").exists():
            continue
        folder = parent / name
        with contextlib.suppress(OSError):
            folder.mkdir()
            if (folder / "cpu.max").exists():
                (folder / "cpu.max").write_text(f"{quota_us} {_PERIOD_US}")
            else:
                (folder / "cpu.cfs_period_us").write_text(str(_PERIOD_US))
                (folder / "cpu.cfs_quota_us").write_text(str(quota_us))
            return folder
        with contextlib.suppress(OSError):
            folder.rmdir()
    raise MlprobeError(
        "--cpus needs a cgroup with the CPU controller that you may write to.\n"
        + how_to_get_one(ROOT, Path("/proc/self/cgroup").read_text())
    )


def how_to_get_one(root: Path, membership: str) -> str:
    """`systemd-run --user` can hand out only what systemd has delegated to the user."""
    if user := re.search(r"^0::(/user\.slice/user-(\d+)\.slice)/", membership, re.MULTILINE):
        with contextlib.suppress(OSError):
            manager = Path(f"{root}{user[1]}", f"user@{user[2]}.service")
            if "cpu" in (manager / "cgroup.controllers").read_text().split():
                return "Try: systemd-run --user --scope -p CPUWeight=100 mlprobe lab ..."
            return (
                "Run the lab as root, or have an administrator add Delegate=cpu with"
                " `systemctl edit user@.service`."
            )
    return "Run the lab as root. In Docker, add --privileged."
