"""Which of a folder's recordings make up one run.

Recordings with different job ids never do. The same id is not enough, because ids come back: every
command of one allocation has it. A host's clock orders that host's recordings, but two hosts'
clocks can be further apart than a run is long.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mlprobe.errors import MlprobeError
from mlprobe.recording import staging
from mlprobe.recording.chunks import ChunkFile

_FIRST_CHUNKS = 300
# A launcher starts all ranks of a host within this time.
_LAUNCH_S = 30.0


@dataclass(eq=False)
class _Run:
    """Recordings that belong together. Its times are by the clock of its first host."""

    files: list[ChunkFile]
    started_at: float
    ended_at: float

    @property
    def ranks(self) -> set[int | None]:
        return {file.header.rank for file in self.files}

    def overlap_s(self, other: "_Run", ahead_s: float) -> float:
        """Negative if they do not meet. The other's clock is taken to be this far ahead."""
        began = max(self.started_at, other.started_at - ahead_s)
        return min(self.ended_at, other.ended_at - ahead_s) - began


def runs_in(folder: Path, on_unreadable: Callable[[str], None]) -> list[list[ChunkFile]]:
    """Group the recordings into runs, the latest last."""
    by_id: defaultdict[str | None, list[ChunkFile]] = defaultdict(list)
    for path in map(staging.current, staging.recordings_in(folder)):
        try:
            if path.is_file():
                file = ChunkFile(path)
                by_id[file.header.job_id].append(file)
        except MlprobeError as error:
            on_unreadable(str(error))

    runs: list[list[ChunkFile]] = []
    for job_id, files in by_id.items():
        files.sort(key=_started_at)
        runs += _join_connected(_in_turn(files) if job_id is None else _across_hosts(files))
    return sorted((sorted(run, key=_started_at) for run in runs), key=lambda r: _started_at(r[-1]))


def _started_at(file: ChunkFile) -> float:
    return file.header.started_at


def _host(file: ChunkFile) -> tuple[str, str]:
    """Two machines may have one name."""
    return file.header.node, file.header.machine


def _in_turn(files: list[ChunkFile]) -> list[_Run]:
    """By one clock: a recording joins the run that is under way, or that lacks its rank."""
    runs: list[_Run] = []
    for file in files:
        if runs and (_started_at(file) <= runs[-1].ended_at or _is_late_rank(file, runs[-1])):
            runs[-1].files.append(file)
            runs[-1].ended_at = max(runs[-1].ended_at, file.ended_at)
        else:
            runs.append(_Run([file], _started_at(file), file.ended_at))
    return runs


def _is_late_rank(file: ChunkFile, run: _Run) -> bool:
    """One rank of a short job can end before the next has begun."""
    header = file.header
    if not header.job_id or header.started_at > run.started_at + _LAUNCH_S:
        return False
    return header.rank is not None and not run.ranks & {None, header.rank}


def _across_hosts(files: list[ChunkFile]) -> list[_Run]:
    by_host: defaultdict[tuple[str, str], list[ChunkFile]] = defaultdict(list)
    for file in files:
        by_host[_host(file)].append(file)
    runs, *others = sorted(map(_in_turn, by_host.values()), key=len, reverse=True)
    for turns in others:
        nearest = min(runs, key=lambda run: abs(run.started_at - turns[0].started_at))
        aligned = [(turns[0], nearest), (turns[0], runs[0]), (turns[-1], runs[-1])]
        leads_s = [0.0, *(turn.started_at - run.started_at for turn, run in aligned)]
        # The host's clock is taken to be off by the least that lets most of its turns find a run.
        pairs = max((_pair(turns, runs, lead_s) for lead_s in sorted(leads_s, key=abs)), key=len)
        for turn, run in pairs.items():
            run.files += turn.files
        runs += (turn for turn in turns if turn not in pairs)
        runs.sort(key=lambda run: run.started_at)
    return runs


def _pair(turns: list[_Run], runs: list[_Run], ahead_s: float) -> dict[_Run, _Run]:
    """For each of a host's turns, the run that it overlaps most, if its clock is this far ahead."""
    pairs: dict[_Run, _Run] = {}
    free = list(runs)
    for turn in turns:
        run = max(free, key=lambda run: run.overlap_s(turn, ahead_s))
        # The same rank at another time is another run, rather than a clock that is off.
        if run.overlap_s(turn, ahead_s) >= 0 and not (ahead_s and run.ranks & turn.ranks - {None}):
            pairs[turn] = run
            free.remove(run)
    return pairs


def _join_connected(runs: list[_Run]) -> list[list[ChunkFile]]:
    """Whatever the clocks say, the two ends of a connection are of one run."""
    joined = [run.files for run in runs]
    for later in reversed(range(1, len(joined))):
        if _are_connected(joined[later - 1], joined[later]):
            joined[later - 1] += joined.pop(later)
    return joined


def _are_connected(some: list[ChunkFile], others: list[ChunkFile]) -> bool:
    if {_host(file) for file in some} & {_host(file) for file in others}:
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
