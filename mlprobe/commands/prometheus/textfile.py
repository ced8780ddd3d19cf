"""The file that node_exporter reads, which any number of agents may be writing."""

import contextlib
import fcntl
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from mlprobe.errors import MlprobeError, say
from mlprobe.views.exports import prometheus

# A turn takes a millisecond. A writer that was stopped during its own must not hold up the rest.
_LOCK_WAIT_S, _LOCK_LOOK_S = 1.0, 0.01
# Several thousand agents' lines. Anything larger is some other file.
_MOST_BYTES = 16 << 20


class Textfile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: list[str] = []
        self._has_complained = False

    def update(self, lines: list[str]) -> None:
        """Put these in the place of our earlier lines. The first failure is said."""
        try:
            with _locked(self._path.parent):
                self._replace(prometheus.merged(self._read(), lines, self._written, time.time()))
            self._written = lines
        except (OSError, MlprobeError) as error:
            if not self._has_complained:
                say(
                    f"cannot write {self._path}: {getattr(error, 'strerror', error)}.",
                    "Prometheus gets no figures until it can. The job and its recording go on.",
                )
            self._has_complained = True

    def _read(self) -> str:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return ""
        if stat.S_ISREG(status.st_mode) and status.st_size < _MOST_BYTES:
            text = self._path.read_text("utf-8", "replace")
            if prometheus.is_ours(text):
                return text
        raise MlprobeError("it holds something else. Name a file of its own")

    def _replace(self, text: str) -> None:
        draft = None
        try:
            # The collector passes over names that do not end in .prom.
            descriptor, draft = tempfile.mkstemp(".draft", ".mlprobe-", self._path.parent)
            with open(descriptor, "w", encoding="utf-8") as file:
                os.fchmod(descriptor, 0o644)
                file.write(text)
            os.replace(draft, self._path)
        except OSError:
            # On a full disk, no figures are better than old ones that pass for new.
            for path in filter(None, [draft, self._path]):
                with contextlib.suppress(OSError):
                    os.unlink(path)
            raise


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Where the lock is not had, a writer's lines may go missing until its next update."""
    descriptor, deadline = os.open(folder, os.O_DIRECTORY), time.monotonic() + _LOCK_WAIT_S
    try:
        with contextlib.suppress(OSError):  # a file system without locks
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_LOCK_LOOK_S)
        yield
    finally:
        os.close(descriptor)
