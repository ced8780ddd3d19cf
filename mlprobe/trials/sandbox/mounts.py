"""Builds a copy of the machine's files out of overlays, and moves into it.

What the job writes goes to memory, and is gone with the mount namespace. A socket or a pipe that is
seen through an overlay is not the one beneath, so Docker's, systemd's and tmux's are out of reach.
"""

import contextlib
import itertools
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import psutil

from mlprobe.errors import MlprobeError
from mlprobe.trials.sandbox.brief import SHARED, Brief

# Disks, terminals, the system's log and RDMA adapters are left out. Each would be a way out.
_DEVICES = (
    *("null", "zero", "full", "random", "urandom", "tty", "net/tun"),
    *("nvidia*", "dri", "kfd", "dxg", "accel*", "neuron*"),
)
_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
_OF_THE_KERNEL = [Path("/proc"), Path("/sys"), Path("/dev")]
# A file that no overlay covers is copied, up to this much in all. The rest are read-only.
_COPIED_BYTES = 64 << 20


def move_into_copy(brief: Brief) -> list[str]:
    """Returns the file systems that take no overlay. They look empty."""
    points = _mount_points()
    scratch = Path(brief.folder, "scratch")
    scratch.mkdir()
    _tool("mount", "-t", "tmpfs", f"-osize={psutil.virtual_memory().available // 2}", "-", scratch)
    os.chdir(scratch)
    copy = _Copy(scratch / "root", points, [*map(Path, brief.isolation.writable)])
    copy.root.mkdir()
    _tool("mount", "--bind", copy.root, copy.root)
    copy.cover(Path("/"))
    if needed := [path for path in copy.hidden if Path(brief.cwd).is_relative_to(path)]:
        raise MlprobeError(f"{needed[0]} takes no overlay")
    _add_devices(copy, brief)
    _add_kernel_files(copy, brief.isolation.keeps_cgroups)

    os.chdir(copy.root)
    os.mkdir("dev/.old")
    _tool("pivot_root", ".", "dev/.old")
    _tool("umount", "--lazy", "/dev/.old")
    os.rmdir("/dev/.old")
    os.chdir(brief.cwd)
    return [*map(str, copy.hidden)]


class _Copy:
    def __init__(self, root: Path, points: list[Path], writable: list[Path]) -> None:
        self.root, self.points, self._writable = root, points, writable
        self.hidden: list[Path] = []
        self._layers = itertools.count()
        self._spare_bytes = _COPIED_BYTES
        is_machines_root = Path("/proc/self/uid_map").read_text().split()[2] == str(2**32 - 1)
        self._options = "nodev,redirect_dir=on" if is_machines_root else "nodev,userxattr"

    def place_of(self, path: Path | str) -> Path:
        return self.root / Path(path).relative_to("/")

    def cover(self, path: Path) -> None:
        try:
            status = path.lstat()
        except OSError:  # it is gone, or closed to this user
            return
        if stat.S_ISLNK(status.st_mode):
            self.place_of(path).symlink_to(path.readlink())
        elif stat.S_ISREG(status.st_mode):
            self._cover_file(path, status.st_size)
        elif stat.S_ISDIR(status.st_mode):
            self.place_of(path).mkdir(parents=True, exist_ok=True)
            if path not in _OF_THE_KERNEL:
                self._cover_folder(path)

    def _cover_file(self, path: Path, size: int) -> None:
        if size <= self._spare_bytes and os.access(path, os.R_OK):
            self._spare_bytes -= size
            with contextlib.suppress(OSError):  # some are not files at all, as a namespace's
                shutil.copy2(path, self.place_of(path))
        else:
            self.place_of(path).touch()
            _tool("mount", "--bind", "-r", path, self.place_of(path))

    def _cover_folder(self, path: Path) -> None:
        beneath = [point for point in self.points if path in point.parents]
        if self._overlay(path):
            for point in beneath:
                if not any(other in point.parents for other in beneath):
                    self.cover(point)
        elif beneath:
            # In a user namespace, a folder that has a mount beneath it takes no overlay.
            with contextlib.suppress(PermissionError):
                for entry in path.iterdir():
                    self.cover(entry)
        elif os.access(path, os.X_OK):
            self.hidden.append(path)

    def _overlay(self, path: Path) -> bool:
        # These short names keep a path's commas and colons out of the options.
        layer = Path(str(next(self._layers)))
        (layer / "work").mkdir(parents=True)
        (layer / "lower").symlink_to(path)
        ways = {way for folder in self._writable for way in (folder, *folder.parents)}
        for folder in sorted({path, *(way for way in ways if way.is_relative_to(path))}):
            _make_like(layer / "upper" / folder.relative_to(path), folder)
        layers = f"lowerdir={layer}/lower,upperdir={layer}/upper,workdir={layer}/work"
        try:
            _tool("mount", "-t", "overlay", f"-o{layers},{self._options}", "-", self.place_of(path))
        except MlprobeError:
            return False
        return True


def _make_like(new: Path, original: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        status = original.stat()
        new.mkdir()
        new.chmod(stat.S_IMODE(status.st_mode))
        try:
            os.chown(new, status.st_uid, status.st_gid)
        except OSError:  # that owner is unknown in a user namespace
            new.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)


def _add_devices(copy: _Copy, brief: Brief) -> None:
    dev = copy.place_of("/dev")
    _tool("mount", "-t", "tmpfs", "-omode=755", "-", dev)
    for device in (found for pattern in _DEVICES for found in Path("/dev").glob(pattern)):
        _bind(device, copy.place_of(device))
    for name, target in _LINKS.items():
        (dev / name).symlink_to(target)
    (dev / "pts").mkdir()
    _tool("mount", "-t", "devpts", "-onewinstance,ptmxmode=666", "-", dev / "pts")
    copy.cover(Path("/dev/shm"))
    _bind(Path(brief.folder), copy.place_of(f"{SHARED}/run"))
    _bind(Path(brief.cache), copy.place_of(f"{SHARED}/cache"))


def _add_kernel_files(copy: _Copy, keeps_cgroups: bool) -> None:
    """Read-only, so that root's job changes none of the machine's settings."""
    proc = copy.place_of("/proc")
    _tool("mount", "-t", "proc", "-", proc)
    _tool("mount", "--bind", "-r", proc / "sys", proc / "sys")
    # A namespace within this one may mount its own /proc only if one here is wholly uncovered.
    copy.place_of(f"{SHARED}/proc").mkdir()
    _tool("mount", "-t", "proc", "-", copy.place_of(f"{SHARED}/proc"))
    _tool("mount", "--rbind", "/sys", copy.place_of("/sys"))
    for point in copy.points:
        is_kept = keeps_cgroups and point.is_relative_to("/sys/fs/cgroup")
        if point.is_relative_to("/sys") and os.access(point, os.X_OK) and not is_kept:
            _tool("mount", "-oremount,bind,ro", copy.place_of(point))


def _bind(source: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        place.mkdir()
    else:
        place.touch()
    _tool("mount", "--bind", source, place)


def _mount_points() -> list[Path]:
    fields = (
        line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()
    )
    plain = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field) for field in fields)
    # A later mount may have put a link in the way of an earlier one, and a link leads out.
    paths = {path for path in map(os.fsdecode, plain) if os.path.realpath(path) == path}
    return sorted(map(Path, paths))


def _tool(name: str, *arguments: str | Path) -> None:
    # pivot_root is in sbin, which is not on an ordinary user's PATH.
    program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    if not program:
        raise MlprobeError(f"util-linux's `{name}` is not installed")
    # mount keeps notes in /run/mount, which is still the machine's own.
    command = [program, *arguments] if name == "pivot_root" else [program, "-n", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise MlprobeError(os.fsdecode(done.stderr).partition("\n")[0].rstrip("."))
