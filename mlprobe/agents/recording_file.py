"""A recording's place on disk. The file is held open, so it outlasts what the job does to it."""

import contextlib
import errno
import fcntl
import os
import re
import shutil
import time
from pathlib import Path

from mlprobe.errors import say
from mlprobe.recording import staging
from mlprobe.recording.schema import SUFFIX

# The job may need the same disk. A recording leaves it this much, or as much as it has taken.
_LEAST_FREE_BYTES = 1 << 20
# Another rank may remove an empty staging folder just as we have made it.
_MOST_TRIES = 20


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[:64]


class RecordingFile:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self.descriptor = path, descriptor
        self._made: list[Path] = []

    @classmethod
    def create(cls, folder: Path, node: str) -> "RecordingFile":
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        path = folder / f"{file_name(node)}-{stamp}{SUFFIX}"
        if root := staging.root_of(folder):
            return cls(path, _create_staged(path, root))
        made = [part for part in (folder, *folder.parents) if not os.path.exists(part)]
        folder.mkdir(parents=True, exist_ok=True)
        file = cls(path, _create(path))
        file._made = made
        return file

    @property
    def folder(self) -> Path:
        """Where the recording ends up."""
        return staging.destination(self.path).parent

    def crowds_the_disk(self) -> bool:
        space = os.fstatvfs(self.descriptor)
        needed = max(_LEAST_FREE_BYTES, os.fstat(self.descriptor).st_size)
        return space.f_blocks > 0 and space.f_bavail * space.f_frsize < needed  # FUSE may say 0

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink(missing_ok=True)
            for folder in self._made:
                folder.rmdir()
        _prune(self.path.parent)

    def keep(self) -> Path | None:
        """Once the job is over: where the recording is, in a folder that can take a report."""
        if not os.fstat(self.descriptor).st_size:
            self.discard()
            return None
        if staging.root_of(self.path):
            return self._deliver()
        if self._is_at(self.path):
            return self.path
        moved = Path(os.readlink(f"/proc/self/fd/{self.descriptor}"))
        if moved.suffix == SUFFIX and self._is_at(moved):
            say(f"{self.path.parent} was moved during the run. It is now {moved.parent}.")
            return moved
        cause = f"the recording in {self.path.parent} was removed or locked during the run"
        name = f"mlprobe-{self.path.stem}"
        temporary = Path(os.environ.get("TMPDIR") or "/tmp")
        for folder in (self.path.parent, Path("reports", name), temporary / name):
            with contextlib.suppress(OSError):
                mode = 0o700 if folder.parent == temporary else 0o777
                folder.mkdir(mode, parents=True, exist_ok=folder == self.path.parent)
                copy = self._copy_to(folder)
                say(f"{cause}. Nothing was lost: it is now in {folder}.")
                return copy
        say(f"{cause}, and no other folder could take it. Use -o with one that the job leaves be.")
        return None

    def _deliver(self) -> Path | None:
        """Move a staged recording to its folder, unless the job has made that impossible."""
        why = ""
        above, name = os.path.split(os.path.abspath(self.folder))
        for folder in (
            self.folder,
            Path(above, f"mlprobe-{name}"),
            Path(f"mlprobe-{self.path.stem}"),
        ):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                kept = self._move_to(folder)
            except OSError as error:
                why = why or f"cannot write to {folder}: {error.strerror}"
                continue
            self.discard()
            if why:
                say(f"{why}. That changed during the run, so the recording is in {folder}.")
            return kept
        say(f"{why}. The recording stays in {self.path.parent}.")
        return None

    def _move_to(self, folder: Path) -> Path:
        target = folder / self.path.name
        if not _is_usable(folder):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with contextlib.suppress(OSError):  # it is on another disk, or has been moved or removed
            self.path.rename(target)
        return target if self._is_at(target) else self._copy_to(folder)

    def _is_at(self, path: Path) -> bool:
        try:
            same = os.path.samestat(os.stat(path), os.fstat(self.descriptor))
        except OSError:
            return False
        return same and os.access(path, os.R_OK, effective_ids=True) and _is_usable(path.parent)

    def _copy_to(self, folder: Path) -> Path:
        if not _is_usable(folder):
            raise PermissionError
        copy = folder / self.path.name
        copy.unlink(missing_ok=True)  # our own, made unreadable
        try:
            with open(self.descriptor, "rb", closefd=False) as source, copy.open("xb") as target:
                source.seek(0)
                shutil.copyfileobj(source, target)
        except OSError:
            copy.unlink(missing_ok=True)
            if folder.name.startswith("mlprobe-"):  # any other may be the job's
                folder.rmdir()
            raise
        return copy


def deliver_abandoned(folder: Path) -> None:
    """Bring in the staged recordings of runs that were killed with all of mlprobe."""
    for path in staging.staged_in(folder):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            if os.fstat(file.fileno()).st_size:  # or its maker may be about to lock it
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                RecordingFile(path, file.fileno()).keep()


def _create(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)


def _create_staged(path: Path, root: Path) -> int:
    for _ in range(_MOST_TRIES):
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            root.mkdir(0o700, parents=True, exist_ok=True)
            if root.lstat().st_uid != os.geteuid():
                raise PermissionError(errno.EACCES, f"{root} is another user's")
            for folder in reversed(path.relative_to(root).parents[:-1]):
                (root / folder).mkdir(exist_ok=True)
            descriptor = _create(path)
            with contextlib.suppress(OSError):  # it tells `deliver_abandoned` that we live
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
    raise FileNotFoundError(errno.ENOENT, f"{path.parent} keeps being removed")


def _prune(folder: Path) -> None:
    """Remove the staging folders that are now empty."""
    with contextlib.suppress(OSError):
        while staging.root_of(folder):
            folder.rmdir()
            folder = folder.parent


def _is_usable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=True)
