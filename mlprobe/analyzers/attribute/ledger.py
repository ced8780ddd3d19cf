"""Gives every moment of a process a cell, from its stacks and its kernel states."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mlprobe.analyzers.attribute.cells import Cell, Cells, Ledger
from mlprobe.analyzers.attribute.claims import Claim, settle_claims
from mlprobe.analyzers.attribute.join import join, plausibility
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.merge.family import is_mpi_rank
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.merge.traffic import Traffic
from mlprobe.analyzers.platforms.rules import EXCHANGING, WAITING, FrameKind
from mlprobe.analyzers.reduce.model import Process, State
from mlprobe.analyzers.reduce.stacks import Label
from mlprobe.analyzers.vocabulary import EXCHANGES, TEAM, Activity, Resource, Role

# Stacks and states are matched over stretches this long: enough samples, and still one behaviour.
_STRETCH_BINS = 240
# A spinning team's leader did its share of the work. One with less CPU than this has no team.
_TEAM_LEADER_CPU = 0.05
# Answers that are this much larger than their requests are data.
_FETCHING = 3
_POOL = (State.POOL, State.WIRE_AND_POOL)
_BY_OTHER_THREADS = {State.TRANSPORT, State.HELPED, *_POOL}
# These say nothing of what a wait is for.
_AT_WORK = (Activity.COMPUTE, Activity.SERIALIZATION, Activity.UNKNOWN)


@dataclass(frozen=True)
class _Setting:
    """What a process could be waiting for."""

    role: Role
    has_peers: bool
    has_loaders: bool
    has_outside: bool
    leads_a_team: bool
    sees_flows: bool
    calls_for: Activity  # what its calls to web services are


def ledger_of(process: Process, run: Run, sees_flows: bool) -> Ledger:
    setting = _setting(process, run, sees_flows)
    kernel = process.kernel
    code = process.code
    grid = run.grid
    labels, label_times = list(code.labels), np.column_stack(list(code.labels.values()))
    paired = np.array([code.paired.get(label, np.zeros(len(State))) for label in labels])
    plausible = plausibility([label.kind for label in labels], paired)
    queued = ratio(kernel.others_queue, kernel.others_queue + kernel.others_cpu)
    pickling = float(ratio(code.helpers_serializing_s, code.helpers_s.total()))
    times: defaultdict[Cell, Series] = defaultdict(grid.zeros)
    label_cells: defaultdict[Label, Counter[Cell]] = defaultdict(Counter)
    behind_gil = grid.zeros()
    pool_idled = grid.zeros()
    first, last = run.window.bins.start, run.window.bins.stop
    ready = run.behaviours[process].ready
    # The last stretch of training takes the remainder, so that none is short of samples.
    inner = range(first + _STRETCH_BINS, last - _STRETCH_BINS + 1, _STRETCH_BINS)
    edges = sorted({0, ready, first, last, *inner, grid.bins})
    for stretch in (slice(*pair) for pair in pairwise(edges) if process.alive[slice(*pair)].any()):
        joint = join(plausible, label_times[stretch], run.traffic[process].states[stretch])
        for index, state in zip(*np.nonzero(joint.sum(axis=0) > 1e-6), strict=True):
            label, seconds = labels[index], joint[:, index, state]
            if state == State.HELPED and label.kind in (FrameKind.WORK, FrameKind.CODEC):
                behind_gil[stretch] += seconds
            if state in _POOL and not _pool_works(label.kind, setting):
                pool_idled[stretch] += seconds
            for cell, part in _parts(label, State(state), setting, queued[stretch], pickling):
                times[cell][stretch] += seconds * part
                if max(first, ready) <= stretch.start < last:
                    label_cells[label][cell] += (seconds * part).sum()
    cells = Cells(grid.bins, times.items())
    claims, spun = settle_claims(cells, process, run, sees_flows)
    _move_claimed(label_cells, claims, slice(max(first, ready), last))
    cells = cells.plus(
        Cells(grid.bins, ((claim.cell, -claim.seconds) for claim in claims)),
        Cells(grid.bins, ((claim.instead, claim.seconds) for claim in claims)),
    )
    # A pool is taken to use as much CPU while it spins as while it works.
    pool_ran = run.traffic[process].states[:, (State.RUNNING, State.QUEUED, *_POOL)].sum(axis=1)
    spun = spun + kernel.pool_cpu * ratio(pool_idled, pool_ran)
    # Waiting for data is a process's own affair, as far as those who wait for it can tell.
    serving = cells.where(lambda c: c.resource is not Resource.PEER or c.activity is Activity.INPUT)
    return Ledger(cells, serving, dict(label_cells), behind_gil, spun)


def _move_claimed(
    label_cells: dict[Label, Counter[Cell]], claims: list[Claim], during: slice
) -> None:
    """Each claim takes from the labels in its cell in proportion."""
    before = {label: cells.copy() for label, cells in label_cells.items()}
    for claim in claims:
        cell_s = sum(cells[claim.cell] for cells in before.values())
        part = float(ratio(claim.seconds[during].sum(), cell_s))
        for label, cells in before.items():
            if seconds := part * cells[claim.cell]:
                label_cells[label].subtract({claim.cell: seconds})
                label_cells[label].update({claim.instead: seconds})


def _setting(process: Process, run: Run, sees_flows: bool) -> _Setting:
    during, traffic, parent = run.window.bins, run.traffic[process], run.family.parent(process)
    family = [*run.family.children(process), *run.family.children(parent), parent]
    relatives = {run.role(one) for one in family if one and one is not process}
    lead_cpu = traffic.states[during, State.RUNNING].sum()
    return _Setting(
        role=run.role(process),
        has_peers=bool(traffic.peers or relatives.intersection(TEAM)) or is_mpi_rank(process),
        has_loaders=Role.LOADER in relatives and run.role(process) is Role.WORKER,
        # Go and Java wait for sockets on a futex, so without stacks any socket may be the reason.
        has_outside=bool(traffic.asks_outside[during].any())
        or (process.holdings.other_sockets and not process.code.stacks),
        leads_a_team=lead_cpu > _TEAM_LEADER_CPU * process.kernel.others_cpu[during].sum(),
        sees_flows=sees_flows,
        calls_for=_purpose_of_calls(traffic, during),
    )


def _purpose_of_calls(traffic: Traffic, during: slice) -> Activity:
    sent, received = traffic.sent_bytes[during].sum(), traffic.received_bytes[during].sum()
    if received > _FETCHING * sent:
        return Activity.INPUT
    # A tracker or a webhook is no part of the training.
    return Activity.IDLE if traffic.asks_outside[during].any() else Activity.PARAMETER_EXCHANGE


def _parts(
    label: Label, state: State, setting: _Setting, queued: Series, pickling: float
) -> list[tuple[Cell, Series | float]]:
    """`queued` and `pickling` are the parts of its other threads' work that were those."""
    activity, resource = _meaning(label, state, setting)
    if label.kind is FrameKind.CALL and activity is Activity.PARAMETER_EXCHANGE:
        activity = setting.calls_for
    unnamed = (Activity.COMPUTE, Activity.UNKNOWN, Activity.IDLE, *EXCHANGES)
    if setting.role is Role.LOADER and activity in unnamed:
        activity = Activity.INPUT
    cell = Cell(activity, resource, label.enclosing if activity is label.activity else None)
    if resource is not Resource.CPU or state not in _BY_OTHER_THREADS:
        return [(cell, 1.0)]
    pickling *= state is State.HELPED
    around = None if activity is Activity.COMPUTE else activity
    return [
        (one._replace(resource=name), part * share)
        for one, share in (
            (cell, 1 - pickling),
            (Cell(Activity.SERIALIZATION, resource, around), pickling),
        )
        for name, part in ((Resource.CPU, 1 - queued), (Resource.CPU_QUEUE, queued))
        if share
    ]


def _meaning(label: Label, state: State, setting: _Setting) -> tuple[Activity, Resource]:
    """The activity and the resource of a moment with this stack and this kernel state."""
    activity, kind, awaited = label.activity, label.kind, _awaited(label, setting)
    plain = activity is Activity.COMPUTE
    if state in (State.RUNNING, State.QUEUED):
        resource = Resource.CPU if state is State.RUNNING else Resource.CPU_QUEUE
        return awaited if kind in WAITING else activity, resource
    if state is State.DISK:
        return Activity.UNKNOWN if plain else activity, Resource.DISK
    if state is State.REMOTE_FILE:
        return activity if activity is Activity.CHECKPOINT else Activity.INPUT, Resource.NETWORK
    if state is State.HELPED:
        return activity if plain and kind is not FrameKind.QUEUE else awaited, Resource.CPU
    if state in _POOL and _pool_works(kind, setting):
        # A plain wait says nothing of what the threads that it waits for are doing.
        return Activity.UNKNOWN if plain and kind in WAITING else activity, Resource.CPU
    if kind is FrameKind.SLEEP or (
        state is State.ASLEEP and kind not in {*EXCHANGING, FrameKind.JOIN}
    ):
        return (
            label.enclosing or Activity.IDLE
        ) if activity in _AT_WORK else activity, Resource.IDLE
    if state is State.TRANSPORT:
        return awaited, Resource.CPU
    if state in (State.WIRE, State.WIRE_AND_POOL):
        unnamed = awaited in (Activity.IDLE, Activity.UNKNOWN)
        return Activity.PARAMETER_EXCHANGE if unnamed else awaited, Resource.NETWORK
    if not setting.sees_flows and state is not State.PIPE:
        return awaited, Resource.UNKNOWN
    if awaited is Activity.IDLE:
        return (
            (Activity.UNKNOWN, Resource.PEER) if state is State.PIPE else (awaited, Resource.IDLE)
        )
    return awaited, Resource.PEER


def _pool_works(kind: FrameKind, setting: _Setting) -> bool:
    """Whether native threads that run while the leader is blocked do its work, or only spin."""
    if kind in WAITING:
        return not setting.leads_a_team
    if kind is FrameKind.MAY_EXCHANGE:
        return not (setting.has_peers or setting.has_outside)
    return kind not in EXCHANGING


def _awaited(label: Label, setting: _Setting) -> Activity:
    """The activity of a wait."""
    if label.activity not in _AT_WORK:
        return label.activity
    if label.enclosing:
        return label.enclosing
    if label.kind is FrameKind.SLEEP or setting.role in (Role.LAUNCHER, Role.OTHER):
        return Activity.IDLE
    if label.kind is FrameKind.QUEUE and (setting.has_loaders or not setting.has_peers):
        return Activity.INPUT
    if setting.has_peers or label.kind in EXCHANGING:
        return Activity.PARAMETER_EXCHANGE
    if setting.has_loaders:
        return Activity.INPUT
    waits = label.kind in {*WAITING, FrameKind.UNSEEN}
    return Activity.IDLE if waits and not setting.has_outside else Activity.UNKNOWN
