"""Which of a folder's recordings make up one run."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.schema import SUFFIX

_FIRST_CHUNKS = 300


def runs_in(folder: Path, on_unreadable: Callable[[str], None]) -> list[list[ChunkFile]]:
    """Group the recordings into runs, the latest last.

    Recordings are one run if they share a launcher's job id or, without one, if their lives
    overlap or they hold the two ends of a connection.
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
    ended_at = 0.0
    for file in sorted(files, key=lambda file: file.header.started_at):
        if file.header.job_id is not None:
            named.setdefault(file.header.job_id, []).append(file)
        elif unnamed and file.header.started_at <= ended_at:
            unnamed[-1].append(file)
            ended_at = max(ended_at, file.ended_at)
        else:
            unnamed.append([file])
            ended_at = file.ended_at
    for later in reversed(range(1, len(unnamed))):
        if _are_connected(unnamed[later - 1], unnamed[later]):
            unnamed[later - 1] += unnamed.pop(later)
    return sorted([*named.values(), *unnamed], key=lambda run: run[-1].header.started_at)


def _are_connected(some: list[ChunkFile], others: list[ChunkFile]) -> bool:
    """Clocks can be further apart than a run is long."""
    if {file.header.node for file in some} & {file.header.node for file in others}:
        return False
    return not {(far, near) for near, far in _flows(some)}.isdisjoint(_flows(others))


def _flows(files: list[ChunkFile]) -> Iterator[tuple[str, str]]:
    for file in files:
        columns = file.layouts["flows"].split()
        local, remote = columns.index("local:str"), columns.index("remote:str")
        for _, chunk in islice(file.timed_chunks({"flows"}), _FIRST_CHUNKS):
            cells = chunk.get("flows", [])
            ends = zip(cells[local :: len(columns)], cells[remote :: len(columns)], strict=False)
            yield from (pair for pair in ends if not pair[0].startswith(("127.", "[::1]")))
