"""A recording's place on disk. The file is held open, so it outlasts what the job does to it."""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

from mlprobe.errors import say
from mlprobe.recording.schema import SUFFIX

# The job may need the same disk. A recording leaves it this much, or as much as it has taken.
_LEAST_FREE_BYTES = 1 << 20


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
        made = [part for part in (folder, *folder.parents) if not os.path.exists(part)]
        folder.mkdir(parents=True, exist_ok=True)
        file = cls(path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666))
        file._made = made
        return file

    def crowds_the_disk(self) -> bool:
        space = os.fstatvfs(self.descriptor)
        needed = max(_LEAST_FREE_BYTES, os.fstat(self.descriptor).st_size)
        return space.f_blocks > 0 and space.f_bavail * space.f_frsize < needed  # FUSE may say 0

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink(missing_ok=True)
            for folder in self._made:
                folder.rmdir()

    def keep(self) -> Path | None:
        """Once the job is over: where the recording is, in a folder that can take a report."""
        if not os.fstat(self.descriptor).st_size:
            self.discard()
            return None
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
            folder.rmdir()
            raise
        return copy


def _is_usable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=True)
