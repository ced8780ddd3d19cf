"""Finds the run to follow, and its nodes as they join it."""

import contextlib
import time
from pathlib import Path

from mlprobe.errors import MlprobeError
from mlprobe.recording import staging
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.folders import runs_in
from mlprobe.recording.node_names import name_apart
from mlprobe.recording.tail import Tail

# A new file needs a moment to get its header, and its neighbours to show that they overlap it.
_SETTLING_S = 4.0


def newest_run_folder(parent: Path) -> Path:
    """The folder under `parent` that was last recorded into."""
    written_at = {}
    for path in staging.recordings_in(parent):
        with contextlib.suppress(OSError):
            written_at[path] = path.stat().st_mtime
    if not written_at:
        raise MlprobeError(f"there is no run under {parent}/. Name its folder: mlprobe top DIR")
    return staging.destination(max(written_at, key=written_at.__getitem__)).parent


def _has_begun(path: Path) -> bool:
    """A recording is made before its job starts, and is empty until the agent has loaded."""
    with contextlib.suppress(OSError):
        return path.stat().st_size > 0
    return False


def _final_path(file: ChunkFile) -> Path:
    return staging.destination(file.path).resolve()


class RunFollower:
    """The tails of a folder's latest run, if any of its agents started after `since`."""

    def __init__(self, folder: Path, keep_s: float, since: float = 0.0) -> None:
        self.problems: list[str] = []
        self._folder, self._keep_s, self._since = folder, keep_s, since
        self._tails: dict[Path, Tail] = {}
        self._paths: set[Path] | None = None
        self._settled_at = 0.0

    def tails(self) -> list[Tail]:
        paths = set(filter(_has_begun, staging.recordings_in(self._folder)))
        # Grouping walks every file from its start, so it is only done while nodes are joining.
        if paths != self._paths or time.monotonic() < self._settled_at:
            self._group()
        if paths != self._paths:
            self._paths, self._settled_at = paths, time.monotonic() + _SETTLING_S
        return list(self._tails.values())

    def losses(self) -> list[str]:
        """A message for each node whose recording cannot be followed to its end."""
        damage = (tail.damage for tail in self._tails.values() if tail.damage)
        return [*(f"Left out: {problem}" for problem in self.problems), *damage]

    def _tail_of(self, file: ChunkFile) -> Tail:
        """A staged recording keeps its tail when it moves to its folder."""
        return self._tails.get(_final_path(file)) or Tail(file, self._keep_s)

    def _group(self) -> None:
        self.problems = []
        runs = runs_in(self._folder, self.problems.append)
        if runs and runs[-1][-1].header.started_at >= self._since:
            name_apart(runs[-1])
            files = sorted(runs[-1], key=lambda file: (len(file.header.node), file.header.node))
            self._tails = {_final_path(file): self._tail_of(file) for file in files}
