"""Which of a folder's recordings make up one run."""

from collections.abc import Callable
from pathlib import Path

from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.schema import SUFFIX


def runs_in(folder: Path, on_unreadable: Callable[[str], None]) -> list[list[ChunkFile]]:
    """Group the recordings into runs, the latest last.

    Recordings are one run if they share a launcher's job id or, without one, if their lives
    overlap.
    """
    files = []
    for path in sorted(folder.rglob(f"*{SUFFIX}")):
        try:
            if path.is_file():
                files.append(ChunkFile(path))
        except MlprobeError as error:
            on_unreadable(str(error))

    named: dict[str, list[ChunkFile]] = {}
    unnamed: list[list[ChunkFile]] = []
    for file in sorted(files, key=lambda file: file.header.started_at):
        if file.header.job_id is not None:
            named.setdefault(file.header.job_id, []).append(file)
        elif unnamed and file.header.started_at <= max(other.ended_at for other in unnamed[-1]):
            unnamed[-1].append(file)
        else:
            unnamed.append([file])
    return sorted([*named.values(), *unnamed], key=lambda run: run[-1].header.started_at)
