"""Gives every moment of a process a cell: an activity and a resource."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.join import join
from mlprobe.analyzers.model import Cell, Process, State
from mlprobe.analyzers.platforms.rules import Kind
from mlprobe.analyzers.stacks import Label
from mlprobe.analyzers.vocabulary import EXCHANGES
from mlprobe.analyzers.window import Window

# Stacks and states are matched over stretches this long: enough samples, and still one behaviour.
_STRETCH_BINS = 240
_WAITING_KINDS = {Kind.QUEUE, Kind.WAIT, Kind.JOIN, Kind.SLEEP}
_EXCHANGING_KINDS = {Kind.EXCHANGE, Kind.COLLECTIVE, Kind.CODEC_AND_EXCHANGE}
_BY_OTHER_THREADS = {State.TRANSPORT, State.HELPED, State.POOL, State.WIRE_AND_POOL}
# A spinning team's leader did its share of the work. One with less CPU than this has no team.
_TEAM_LEADER_CPU = 0.05
# Generous prices for moving data. CPU beyond them, in an exchange that never blocks, is spinning.
_BYTE_CPU_S, _MESSAGE_CPU_S = 10e-9, 300e-6
_SPINNING = 0.9
# NVML's figure falls a little short of 100% even for a GPU that is never kept waiting.
GPU_FULL = 0.85


@dataclass(frozen=True)
class _Setting:
    """What a process could be waiting for."""

    role: str
    has_peers: bool
    has_loaders: bool
    has_outside: bool
    leads_a_team: bool
    sees_flows: bool


def fill_ledger(process: Process, window: Window, grid: Grid, sees_flows: bool) -> None:
    setting = _setting(process, window, sees_flows)
    labels = list(process.labels)
    label_times = np.column_stack(list(process.labels.values()))
    cells: defaultdict[Cell, Series] = defaultdict(grid.zeros)
    queued = ratio(
        process.series["others_queue"],
        process.series["others_queue"] + process.series["others_cpu"],
    )
    process.series["behind_gil"] = grid.zeros()
    # The last stretch of training takes the remainder, so that none is short of samples.
    inner = range(window.start + _STRETCH_BINS, window.end - _STRETCH_BINS + 1, _STRETCH_BINS)
    edges = sorted({0, process.ready, *window, *inner, grid.bins})
    for start, end in pairwise(edges):
        stretch = slice(start, end)
        if not process.alive[stretch].any():
            continue
        joint = join(
            [label.kind for label in labels], label_times[stretch], process.states[stretch]
        )
        for index, state in zip(*np.nonzero(joint.sum(axis=0) > 1e-6), strict=True):
            label, seconds = labels[index], joint[:, index, state]
            if state == State.HELPED and label.kind in (Kind.WORK, Kind.CODEC):
                process.series["behind_gil"][stretch] += seconds
            for cell, part in _parts(process, label, State(state), setting, queued[stretch]):
                cells[cell][stretch] += seconds * part
                if window.start <= start < window.end:
                    process.label_activities[label][cell.activity] += (seconds * part).sum()
    process.cells = dict(cells)
    _charge_collections(process)
    _credit_brief_children(process)
    on_gpu = process.holds_gpu and process.role == "worker"
    if not (on_gpu and "nccl" in process.libraries):
        _discount_spinning(process, window, setting)
    if "rdma" in process.series:
        _charge_rdma(process)
    if on_gpu:
        _charge_gpu(process, window)


def _setting(process: Process, window: Window, sees_flows: bool) -> _Setting:
    during = window.bins
    family = [
        *process.children,
        *(process.parent.children if process.parent else []),
        process.parent,
    ]
    relatives = {p.role for p in family if p and p is not process and not p.brief}
    lead_cpu = process.states[during, State.RUNNING].sum()
    return _Setting(
        role=process.role,
        has_peers=bool(process.peers or relatives & {"worker", "server", "driver"})
        or process.is_mpi_rank,
        has_loaders="loader" in relatives and process.role == "worker",
        # Go and Java wait for sockets on a futex, so without stacks any socket may be the reason.
        has_outside=bool(process.series["asks_outside"][during].any())
        or (process.other_sockets and not process.stacks),
        leads_a_team=lead_cpu > _TEAM_LEADER_CPU * process.series["others_cpu"][during].sum(),
        sees_flows=sees_flows,
    )


def _parts(
    process: Process, label: Label, state: State, setting: _Setting, queued: Series
) -> list[tuple[Cell, Series]]:
    activity, resource = _meaning(label, state, setting)
    if setting.role == "loader" and activity in ("compute", "unknown", "idle", *EXCHANGES):
        activity = "input"
    enclosing = label.enclosing if activity == label.activity else ""
    cell, whole = Cell(activity, enclosing, resource), np.ones(len(queued))
    if resource != "cpu" or state not in _BY_OTHER_THREADS:
        return [(cell, whole)]
    pickling = process.helper_serialization if state is State.HELPED else 0.0
    serializing = Cell("serialization", activity if activity != "compute" else "", resource)
    return [
        (one._replace(resource=name), part * share)
        for one, share in ((cell, 1 - pickling), (serializing, pickling))
        for name, part in (("cpu", whole - queued), ("cpu_queue", queued))
        if share
    ]


def _meaning(label: Label, state: State, setting: _Setting) -> tuple[str, str]:
    """The activity and the resource of a moment with this stack and this kernel state."""
    activity, kind = label.activity, label.kind
    if state in (State.RUNNING, State.QUEUED):
        if kind in _WAITING_KINDS:
            activity = _awaited(label, setting)
        return activity, "cpu" if state is State.RUNNING else "cpu_queue"
    if state is State.DISK:
        return "unknown" if activity == "compute" else activity, "disk"
    if state is State.REMOTE_FILE:
        return "checkpoint" if activity == "checkpoint" else "input", "network"
    if state is State.HELPED:
        unnamed = activity == "compute" and kind is not Kind.QUEUE
        return "compute" if unnamed else _awaited(label, setting), "cpu"
    if state in (State.POOL, State.WIRE_AND_POOL) and _pool_works(kind, setting):
        # A plain wait says nothing of what the threads that it waits for are doing.
        return "unknown" if activity == "compute" and kind in _WAITING_KINDS else activity, "cpu"

    if kind is Kind.SLEEP or (
        state is State.ASLEEP and kind not in _EXCHANGING_KINDS | {Kind.JOIN}
    ):
        at_work = activity in ("compute", "serialization", "unknown")
        return (label.enclosing or "idle") if at_work else activity, "idle"
    waiting_for = _awaited(label, setting)
    if state is State.TRANSPORT:
        return waiting_for, "cpu"
    if state in (State.WIRE, State.WIRE_AND_POOL):
        return "parameter_exchange" if waiting_for in (
            "idle",
            "unknown",
        ) else waiting_for, "network"
    if not setting.sees_flows and state is not State.PIPE:
        return waiting_for, "unknown"
    if waiting_for == "idle" and state is State.PIPE:
        return "unknown", "peer"
    return waiting_for, "idle" if waiting_for == "idle" else "peer"


def _pool_works(kind: Kind, setting: _Setting) -> bool:
    """Whether native threads that run while the leader is blocked do its work, or only spin."""
    if kind in _WAITING_KINDS:
        return not setting.leads_a_team
    if kind is Kind.MAY_EXCHANGE:
        return not (setting.has_peers or setting.has_outside)
    return kind not in _EXCHANGING_KINDS


def _awaited(label: Label, setting: _Setting) -> str:
    """The activity of a wait."""
    if label.activity not in ("compute", "serialization", "unknown"):
        return label.activity
    if label.enclosing:
        return label.enclosing
    if label.kind is Kind.SLEEP or setting.role in ("launcher", "other"):
        return "idle"
    if label.kind is Kind.QUEUE and (setting.has_loaders or not setting.has_peers):
        return "input"
    if setting.has_peers or label.kind in _EXCHANGING_KINDS:
        return "parameter_exchange"
    if setting.has_loaders:
        return "input"
    return (
        "unknown"
        if setting.has_outside or label.kind not in _WAITING_KINDS | {Kind.UNSEEN}
        else "idle"
    )


def _move(process: Process, cell: Cell, resource: str, seconds: Series, activity: str = "") -> None:
    target = cell._replace(resource=resource, activity=activity or cell.activity)
    process.cells[cell] = process.cells[cell] - seconds
    process.cells[target] = process.cells.get(target, 0) + seconds


def _charge_collections(process: Process) -> None:
    """Python's collector has no frame, so its time was sampled under the code that set it off.

    Unpickling sets it off most, and is the dearer for it. So only what serialization cannot
    account for is taken, from compute.
    """
    collecting = process.series["gc"]
    explained = process.time(lambda cell: cell.activity in ("serialization", "gc"))
    unexplained = max(1 - float(ratio(explained.sum(), collecting.sum())), 0)
    cells = [c for c in process.cells if c.activity == "compute" and c.resource.startswith("cpu")]
    part = ratio(collecting * unexplained, process.time(cells.__contains__)).clip(max=1)
    for cell in cells if part.any() else []:
        _move(process, cell, cell.resource, process.cells[cell] * part, "gc")


def _credit_brief_children(process: Process) -> None:
    """Children too brief to sample work for the parent that waits for them, as threads would."""
    waits = [cell for cell in process.cells if cell.resource in ("peer", "idle")]
    part = ratio(process.series["brief_children_cpu"], process.time(waits.__contains__)).clip(max=1)
    for cell in waits if part.any() else []:
        activity = "input" if cell.activity == "input" else "unknown"
        _move(process, cell, "cpu", process.cells[cell] * part, activity)


def _discount_spinning(process: Process, window: Window, setting: _Setting) -> None:
    """MPI and polling loops run while they wait. That time belongs to what they wait for."""
    on_cpu = [c for c in process.cells if c.activity in EXCHANGES and c.resource.startswith("cpu")]
    running = process.time(on_cpu.__contains__)
    exchanging = process.label_time(lambda label: label.activity in EXCHANGES)
    moved = process.series["sent_bytes"] + process.series["received_bytes"]
    own_cpu = process.states[:, State.RUNNING] + process.states[:, State.QUEUED]
    never_blocks = (
        np.minimum(running, own_cpu)[window.bins].sum() > _SPINNING * exchanging[window.bins].sum()
    )
    if not never_blocks or not ("mpi" in process.libraries or moved[window.bins].any()):
        return
    earned = moved * _BYTE_CPU_S + process.series["messages"] * _MESSAGE_CPU_S
    on_wire = ratio(process.series["wire"], running).clip(max=1)
    spinning = np.maximum(ratio(running - earned, running), on_wire * ("mpi" in process.libraries))
    for cell in on_cpu:
        seconds = process.cells[cell]
        if cell.resource == "cpu":
            process.series["spun"] = process.series.get("spun", 0) + seconds * spinning
        _move(process, cell, "network", seconds * np.minimum(on_wire, spinning))
        rest = "peer" if setting.sees_flows else "unknown"
        _move(process, cell, rest, seconds * (spinning - on_wire).clip(0))


def _charge_wire(process: Process, wire: Series, cells: list[Cell], activity: str = "") -> None:
    """Take from these cells as much of the wire's busy time as is not yet network time."""
    unexplained = (wire - process.time(lambda cell: cell.resource == "network")).clip(0)
    part = ratio(unexplained, process.time(cells.__contains__)).clip(max=1)
    for cell in cells:
        _move(process, cell, "network", process.cells[cell] * part, activity)


def _charge_rdma(process: Process) -> None:
    """A port's counters say how long it was busy. A wait for a peer was for the port that long."""
    waits = [c for c in process.cells if c.activity in EXCHANGES and c.resource == "peer"]
    _charge_wire(process, process.series["rdma"], waits)


def _charge_gpu(process: Process, window: Window) -> None:
    """A thread spins while it waits for its GPU, so only NVML can say that it was working."""
    nccl = "nccl" in process.libraries
    could_be = [
        cell
        for cell in process.cells
        if cell.activity in ("compute", "unknown", *EXCHANGES * nccl)
        and cell.resource not in ("disk", "network")
    ]
    wire = process.series["wire"]
    if nccl and wire[window.bins].sum() >= GPU_FULL * process.alive[window.bins].sum():
        # NCCL's kernels spin on the GPU while they wait. A wire that is never free is the limit.
        _charge_wire(process, wire, could_be, "parameter_exchange")
    busy = process.series.get("gpu_busy")
    if busy is None:
        for cell in could_be:
            _move(process, cell, "unknown", process.cells[cell])
        return
    gpu_time = np.where(busy >= GPU_FULL, 1, busy) * process.alive
    part = ratio(gpu_time, process.time(could_be.__contains__)).clip(max=1)
    for cell in could_be:
        _move(process, cell, "gpu", process.cells[cell] * part)
