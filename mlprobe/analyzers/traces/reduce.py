"""One trace, boiled down to what is needed of it once the other ranks have been read."""

import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mlprobe.analyzers.traces import split
from mlprobe.analyzers.traces.events import Events, Mask, events_of
from mlprobe.analyzers.traces.intervals import Intervals, Times, covering
from mlprobe.analyzers.traces.looks import CallPath, Look, looks_at, paths_at
from mlprobe.analyzers.traces.split import Split
from mlprobe.analyzers.traces.steps import steps_of
from mlprobe.errors import MlprobeError
from mlprobe.importers.traces.collectives import Collective
from mlprobe.importers.traces.kinds import ON_GPU, OPERATORS, EventKind
from mlprobe.importers.traces.trace import Source, Trace, read_trace

# A rank often touches another rank's GPU once, as when it loads a checkpoint.
_IN_USE = 0.01
_WORK = (
    *ON_GPU,
    *OPERATORS,
    EventKind.INPUT,
    EventKind.COLLECTIVE,
    EventKind.LAUNCH,
    EventKind.OPTIMIZER,
)


@dataclass(frozen=True, eq=False)
class Worker:
    """One GPU of a process, or a process without any. Times are by that process's clock."""

    source: Source
    device: int | None
    traced: Intervals
    split: Split
    paths: Counter[CallPath]  # in seconds, as far as looks tell
    step_unit: str | None
    steps: pd.DataFrame  # start_s, end_s
    collectives: pd.DataFrame  # start_s, end_s, key, call, and the fields of a `Collective`
    gpu: Counter[str] = field(default_factory=Counter)  # the figures of `gpu_time`
    # By kind and name. An operator's seconds leave out those of the operators inside it.
    counts: Counter[tuple[EventKind, str]] = field(default_factory=Counter)
    seconds: Counter[tuple[EventKind, str]] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        rank, pid = self.source.rank, self.source.pid
        return f"rank {rank}" if rank is not None else f"pid {pid}" if pid else "the process"

    def has(self, *kinds: EventKind) -> bool:
        return any(kind in kinds for kind, _ in self.counts)


def reduce_file(path: Path) -> list[Worker] | MlprobeError:
    """An error is returned, so that one bad file does not end a pool."""
    try:
        return _workers(read_trace(path))
    except MlprobeError as error:
        return error


def _workers(trace: Trace) -> list[Worker]:
    events = events_of(trace)
    counts, seconds = events.totals()
    backlog = _backlog(trace, events)
    on_gpu = events.labelled(*ON_GPU) & (counts > 0)
    pids = np.array([str(label.pid) for label in trace.labels])
    gpus = {pid: on_gpu & (pids == pid) for pid in sorted(set(pids[on_gpu]))}
    busiest_s = max((seconds[own].sum() for own in gpus.values()), default=0)
    used = {pid: own for pid, own in gpus.items() if seconds[own].sum() >= _IN_USE * busiest_s}
    drives = _driving_threads(events, seconds)
    unit, steps = steps_of(events, drives, events.extent(events.labelled(*_WORK))[0])

    def worker(device: int | None, own: Mask) -> Worker:
        span = events.extent(own)
        window = _window(events, steps.to_numpy(), span, trace.source.complete)
        first_s = events.starts.min(where=own[events.label] & ~backlog, initial=np.inf)
        if first_s < span[1]:
            span = float(first_s), span[1]
        whole, gpu, own_s = Split(), Counter[str](), np.zeros(len(seconds))
        looks: list[Look] = []
        for stretch, some in events.stretches():
            host, gloo = some.having(drives), some.of(EventKind.COLLECTIVE)
            if own.any():
                parts, when = split.on_gpu(window & stretch, some.having(own), host, gloo.time())
                gpu.update(_gpu_time(some.having(own), covering(*zip(span)) & stretch))
            else:
                parts, when = split.on_cpu(window & stretch, host, gloo)
                own_s += some.of(*OPERATORS).own_seconds(window & stretch)
            whole += parts
            looks += looks_at(when, window.length)
        origin_s, collectives = trace.source.origin_s, _collectives(trace, events, own)
        reduced = Worker(
            trace.source,
            device,
            window.shifted(origin_s),
            whole.shifted(origin_s),
            paths_at(looks, events, trace.correlation, drives, own, collectives),
            unit,
            steps + origin_s,
            collectives,
            gpu,
        )
        timed = np.where(events.labelled(*OPERATORS), own_s, seconds)
        listed = own | ~events.labelled(*ON_GPU, EventKind.STEP)
        for number in np.flatnonzero(listed & (counts > 0)):
            key = trace.labels[number][:2]
            reduced.counts[key] += int(counts[number])
            reduced.seconds.update({key: timed[number]})
        return reduced

    if not used:
        return [worker(None, on_gpu)]
    return [
        worker(int(pid) if pid.isdecimal() else place, own)
        for place, (pid, own) in enumerate(used.items())
    ]


def _backlog(trace: Trace, events: Events) -> Mask:
    """What the GPU still had to do when tracing began: it belongs to a step that was not traced.

    The runtime numbers its calls in order, and a GPU's event has the number of the call behind it.
    """
    on_gpu, numbered = events.labelled(*ON_GPU)[events.label], trace.correlation > 0
    calls = numbered & events.labelled(EventKind.LAUNCH, EventKind.COPY_CALL)[events.label]
    if not calls.any():
        return calls
    return on_gpu & numbered & (trace.correlation < trace.correlation[calls].min())


def _driving_threads(events: Events, seconds: Times) -> Mask:
    """Their labels. A thread that only prefetches or logs holds nothing up."""
    marks = events.labelled(
        EventKind.STEP, EventKind.OPTIMIZER, EventKind.BACKWARD, EventKind.LAUNCH
    )
    threads = set(events.threads[marks])
    working = events.labelled(EventKind.TENSOR_OPERATOR, EventKind.OPERATOR, EventKind.INPUT)
    if not events.labelled(EventKind.STEP, EventKind.OPTIMIZER).any():
        threads.add(np.bincount(events.threads, seconds * working).argmax())
    return np.isin(events.threads, list(threads)) & ~events.labelled(*ON_GPU)


def _window(events: Events, steps: Times, span: tuple[float, float], complete: bool) -> Intervals:
    """What the verdict is of."""
    first_s, last_s = span
    if first_s < last_s and not complete:
        return covering([first_s], [last_s])  # beyond it, the GPU's events were lost
    if len(steps):
        first_s, last_s = min(first_s, steps.min()), max(last_s, steps.max())
    else:
        first_s, last_s = events.extent(events.labelled(*_WORK))
    return covering([first_s], [last_s])


def _gpu_time(gpu: Events, span: Intervals) -> dict[str, float]:
    compute, communication, copies = (gpu.of(kind).time() & span for kind in ON_GPU)
    return {
        "span_s": span.length,
        "compute_s": compute.length,
        "communication_s": communication.length,
        "exposed_communication_s": (communication - compute).length,
        "idle_s": (span - (compute | communication | copies)).length,
        "copy_s": copies.length,
    }


def _collectives(trace: Trace, events: Events, own: Mask) -> pd.DataFrame:
    kernels = own & events.labelled(EventKind.COLLECTIVE_KERNEL)
    rows = np.flatnonzero((kernels | events.labelled(EventKind.COLLECTIVE))[events.label])
    rows = rows[np.argsort(events.starts[rows], kind="stable")]
    label = events.label[rows]
    described = np.where(kernels[label], _enqueued_as(trace, events, rows), label)
    used, numbers = np.unique(np.r_[label, described], return_inverse=True)
    known = [trace.labels[number].collective or Collective("") for number in used]
    table = pd.DataFrame(known, columns=Collective._fields)
    table = table.astype({"bytes": float, "element_bytes": float, "group_size": float})
    # What all ranks see alike. The sizes of an all-to-all differ from rank to rank.
    keys = [f"{c.operation} {c.group} {c.operation == 'all_reduce' and c.bytes}" for c in known]
    # The call behind a kernel tells more, but a trace may have begun after it.
    calls = [_call(collective) for collective in known]
    return (
        table.assign(call=np.array(calls, float))
        .iloc[numbers[len(rows) :]]
        .drop(columns=["group"])
        .assign(
            key=np.array(keys, object)[numbers[: len(rows)]],
            grouped=np.array([c.group is not None for c in known], bool)[numbers[: len(rows)]],
            start_s=events.starts[rows] + trace.source.origin_s,
            end_s=events.ends[rows] + trace.source.origin_s,
        )
        .set_index(rows)
    )


def _call(collective: Collective) -> float:
    """A number that is the same on all ranks of one call, or NaN where the trace does not say."""
    if collective.bytes is None:
        return np.nan
    same_size = collective.operation in ("all_reduce", "broadcast")
    size_bytes = collective.bytes if same_size else None
    return zlib.crc32(f"{collective.operation} {collective.element_bytes} {size_bytes}".encode())


def _enqueued_as(trace: Trace, events: Events, rows: np.ndarray) -> np.ndarray:
    """The label that says most of each kernel: in older traces, that of the call behind it."""
    label, enqueues = events.label[rows], events.of(EventKind.ENQUEUE)
    bare = np.array([not (its.collective and its.collective.bytes) for its in trace.labels])[label]
    if not len(enqueues) or not bare.any():
        return label
    enqueues = enqueues.rows(np.argsort(enqueues.starts))
    launches = np.flatnonzero(events.labelled(EventKind.LAUNCH)[events.label])
    launched = pd.Series(events.starts[launches], trace.correlation[launches]).drop(
        0, errors="ignore"
    )
    at_s = launched[~launched.index.duplicated()].reindex(trace.correlation[rows]).to_numpy()
    last = np.searchsorted(enqueues.starts, at_s, "right") - 1
    inside = (last >= 0) & (at_s <= enqueues.ends[last])
    return np.where(bare & inside, enqueues.label[last], label)
