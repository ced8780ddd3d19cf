"""Which files make up one run, and which of them are one worker's."""

from dataclasses import replace
from functools import reduce

import pandas as pd

from mlprobe.analyzers.traces.reduce import Worker
from mlprobe.errors import MlprobeError
from mlprobe.units import plural


def workers_of(pieces: list[Worker], notes: list[str]) -> list[Worker]:
    """A repeating schedule writes several files for each rank. Of several runs, the latest."""
    timed = [piece for piece in pieces if piece.traced.length]
    if not timed:
        raise MlprobeError(f"{pieces[0].source.path} has no operator or kernel that took any time.")
    if any(piece.gpu for piece in timed):
        timed = [piece for piece in timed if piece.gpu]
    notes += (
        f"Left out: {piece.source.path} has none of the work that the other traces have."
        for piece in pieces
        if piece not in timed
    )
    alike: dict[tuple[object, ...], list[list[Worker]]] = {}
    for piece in sorted(timed, key=lambda piece: (piece.traced.starts[0], -piece.traced.ends[-1])):
        source = piece.source
        who = (source.rank, source.world_size, source.host, source.pid, piece.device)
        same = alike.setdefault(who, [])
        if any(
            piece.split.seconds == other.split.seconds
            for some in same
            for other in some
            if piece.source.origin_s == other.source.origin_s
        ):
            continue  # a copy
        later = [some for some in same if some[-1].traced.ends[-1] <= piece.traced.starts[0]]
        if later:
            later[0].append(piece)
        elif not same or source.rank is None:  # in containers, different processes share a pid
            same.append([piece])
        else:
            notes.append(f"Left out: {source.path} overlaps another trace of rank {source.rank}.")
    workers = [reduce(_joined, some) for same in alike.values() for some in same]
    latest = _latest_run(workers)
    if earlier := len(workers) - len(latest):
        notes.append(
            f"The traces are of several runs. This report is of the latest, and leaves out"
            f" {plural(earlier, 'earlier worker')}."
        )
    return sorted(latest, key=lambda w: (w.source.rank or 0, w.source.pid or 0, w.device or 0))


def _latest_run(workers: list[Worker]) -> list[Worker]:
    last = max(workers, key=lambda worker: worker.traced.ends[-1])
    sizes = (None, last.source.world_size)
    workers = [w for w in workers if w.source.world_size in sizes or not last.source.world_size]
    process = {
        worker.source.rank: (worker.source.host, worker.source.pid)
        for worker in sorted(workers, key=lambda worker: worker.traced.ends[-1])
    }

    def belongs(worker: Worker) -> bool:
        source = worker.source
        if source.rank is not None:
            return process[source.rank] == (source.host, source.pid)
        return bool(worker.traced.ends[-1] >= last.traced.starts[0])

    return list(filter(belongs, workers))


def _joined(first: Worker, then: Worker) -> Worker:
    source = replace(
        first.source,
        complete=first.source.complete and then.source.complete,
        damaged=first.source.damaged + then.source.damaged,
    )
    gpu = first.gpu.copy()
    gpu.update(then.gpu)
    return Worker(
        source,
        first.device,
        first.traced | then.traced,
        first.split + then.split,
        first.paths + then.paths,
        first.step_unit or then.step_unit,
        pd.concat([first.steps, then.steps], ignore_index=True),
        pd.concat([first.collectives, then.collectives], ignore_index=True),
        gpu,
        first.counts + then.counts,
        first.seconds + then.seconds,
    )
