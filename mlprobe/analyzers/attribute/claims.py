"""What other sensors know better than a thread's stack and state do.

Each claims some of the time in the ledger as it first stands. None sees another's claims, so their
order does not matter. Claims to more than a cell holds share it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mlprobe.analyzers.attribute.cells import Cell, Cells
from mlprobe.analyzers.grid import FULL, Series, ratio
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.model import Process, State
from mlprobe.analyzers.vocabulary import EXCHANGES, ON_CPU, Activity, Resource, Role

# Generous prices for moving data. CPU beyond them, in an exchange that never blocks, is spinning.
_BYTE_CPU_S, _MESSAGE_CPU_S = 10e-9, 300e-6
# NVML is read once a second, and a bin has few stacks. They are compared this far to each side.
_GPU_REACH_S = 2.0
# The activities of a wait that is neither for data nor for an exchange.
_IDLE = (Activity.IDLE, Activity.UNKNOWN)


class Claim(NamedTuple):
    cell: Cell
    instead: Cell
    seconds: Series


def settle_claims(
    cells: Cells, process: Process, run: Run, sees_flows: bool
) -> tuple[list[Claim], Series]:
    """The claims as they are granted, and the CPU time that was only spinning."""
    on_gpu = process.holdings.gpu and run.role(process) is Role.WORKER
    # A rank on a GPU spins for that, unless its exchanges go through MPI alone.
    libraries = process.holdings.libraries
    for_gpu = on_gpu and ("nccl" in libraries or (run.has_gpu_ranks and "mpi" not in libraries))
    spinning = [] if for_gpu else list(_spinning(cells, process, run, sees_flows))
    claims = [
        *_collections(cells, process),
        *_brief_children(cells, process),
        *_programs(cells, process, run),
        *spinning,
        *(_gpu(cells, process, run) if on_gpu else _rdma(cells, process, run)),
    ]
    wanted = Cells(cells.bins, ((claim.cell, claim.seconds) for claim in claims))
    granted = [
        Claim(cell, instead, seconds * ratio(cells[cell], wanted[cell]).clip(max=1))
        for cell, instead, seconds in claims
    ]
    spun = Cells(cells.bins, ((claim.cell, claim.seconds) for claim in spinning))
    return granted, spun.on(Resource.CPU)


def _take(source: Cells, seconds: Series, instead: Callable[[Cell], Cell]) -> Iterator[Claim]:
    """Up to this many seconds, from these cells in proportion."""
    taken = source.fitted(seconds.clip(0)).items()
    return (Claim(cell, instead(cell), part) for cell, part in taken if part.any())


def _on(resource: Resource) -> Callable[[Cell], Cell]:
    return lambda cell: cell._replace(resource=resource)


def _collections(cells: Cells, process: Process) -> Iterator[Claim]:
    """Python's collector has no frame, so its time was sampled under the code that set it off.

    Unpickling sets it off most, and is the slower for it. So only what serialization cannot
    account for is taken, from compute.
    """
    collecting = process.kernel.collecting
    explained = cells.time(lambda cell: cell.activity in (Activity.SERIALIZATION, Activity.GC))
    unexplained = 1 - float(ratio(explained.sum(), collecting.sum()))
    unnamed = (Activity.COMPUTE, Activity.UNKNOWN)
    source = cells.where(lambda cell: cell.activity in unnamed and cell.resource in ON_CPU)
    return _take(source, collecting * unexplained, lambda c: c._replace(activity=Activity.GC))


def _brief_children(cells: Cells, process: Process) -> Iterator[Claim]:
    """Children too brief to sample work for the parent that waits for them, as threads would."""
    return _take(
        cells.where(lambda cell: cell.resource in (Resource.PEER, Resource.IDLE)),
        process.brief_children_cpu,
        lambda c: Cell(
            c.activity if c.activity is Activity.INPUT else Activity.UNKNOWN, Resource.CPU
        ),
    )


def _programs(cells: Cells, process: Process, run: Run) -> Iterator[Claim]:
    """A worker that waits for a program that it ran, such as a compiler, needs its CPU."""
    if run.role(process) is not Role.WORKER:
        return
    programs = (
        child.cpu
        for child in run.family.descendants(process)
        if isinstance(child, Process) and run.role(child) in (Role.LAUNCHER, Role.OTHER)
    )
    joining = process.code.time(lambda label: label.kind is FrameKind.JOIN)
    yield from _take(
        cells.where(lambda c: c.resource in (Resource.PEER, Resource.IDLE) and c.activity in _IDLE),
        np.minimum(joining, sum(programs, run.grid.zeros())),
        lambda _: Cell(Activity.COMPUTE, Resource.CPU),
    )


def _spinning(cells: Cells, process: Process, run: Run, sees_flows: bool) -> Iterator[Claim]:
    """MPI and polling loops run while they wait. That time belongs to what they wait for."""
    traffic = run.traffic[process]
    during = run.window.bins
    mpi = "mpi" in process.holdings.libraries
    source = cells.where(lambda cell: cell.activity in EXCHANGES and cell.resource in ON_CPU)
    running, moved = source.time(), traffic.sent_bytes + traffic.received_bytes
    exchanging = process.code.time(lambda label: label.activity in EXCHANGES)
    own_cpu = traffic.states[:, State.RUNNING] + traffic.states[:, State.QUEUED]
    never_blocks = np.minimum(running, own_cpu)[during].sum() > FULL * exchanging[during].sum()
    if never_blocks and (mpi or moved[during].any()):
        earned = moved * _BYTE_CPU_S + traffic.messages * _MESSAGE_CPU_S
        on_wire = np.minimum(traffic.wire, running)
        spinning = np.maximum(running - earned, on_wire * mpi)
        yield from _take(source, np.minimum(on_wire, spinning), _on(Resource.NETWORK))
        rest = Resource.PEER if sees_flows else Resource.UNKNOWN
        yield from _take(source, spinning - on_wire, _on(rest))


def _rdma(cells: Cells, process: Process, run: Run) -> Iterator[Claim]:
    """A port's counters say how long it was busy. A wait for a peer was for the port that long."""
    if (port := process.holdings.rdma) is not None and run.spans_nodes:
        waits = cells.where(lambda c: c.activity in EXCHANGES and c.resource is Resource.PEER)
        yield from _take(waits, port - cells.on(Resource.NETWORK), _on(Resource.NETWORK))


def _gpu(cells: Cells, process: Process, run: Run) -> Iterator[Claim]:
    """A thread spins while it waits for its GPU, so only NVML can say that it was working."""
    activities = [Activity.COMPUTE, Activity.UNKNOWN]
    if run.has_gpu_ranks:
        activities += EXCHANGES
    source = cells.where(
        lambda c: c.activity in activities and c.resource not in (Resource.DISK, Resource.NETWORK)
    )
    busy = process.holdings.gpu_busy
    wire = (run.traffic[process].wire - cells.on(Resource.NETWORK)).clip(0)
    on_wire = wire * _awaited_part(process, run)
    yield from _take(source, on_wire, lambda _: Cell(Activity.PARAMETER_EXCHANGE, Resource.NETWORK))
    rest = (source.time() - on_wire).clip(0)
    late = run.gpu_waiting.get(process, 0.0)
    for_peer = Cell(Activity.PARAMETER_EXCHANGE, Resource.PEER)
    if busy is None:
        yield from _take(source, rest * (1 - late), _on(Resource.UNKNOWN))
        yield from _take(source, rest * late, lambda _: for_peer)
        return
    gpu_time = _nearby(np.where(busy >= FULL, 1, busy) * process.alive, run)
    for_wire = _nearby(on_wire, run)
    unclaimed = (gpu_time - for_wire).clip(0)
    unproven = _unproven(process, run, unclaimed * (1 - late), _nearby(wire, run) - for_wire)
    doubtful = ratio(unproven, unclaimed)
    # The host runs ahead of its GPU. Whatever it does while the GPU still has work costs nothing.
    ahead = cells.where(lambda c: c not in source and c.resource is not Resource.NETWORK)
    hidden = gpu_time - _nearby(source.time() + cells.on(Resource.NETWORK), run)
    for part, room, wanted, instead in (
        (source, rest, gpu_time, _on(Resource.GPU)),
        (ahead, ahead.time(), hidden, lambda _: Cell(Activity.COMPUTE, Resource.GPU)),
    ):
        seconds = room * ratio(wanted, _nearby(room, run)).clip(0, 1)
        yield from _take(part, seconds * (1 - late - doubtful), instead)
        yield from _take(part, seconds * doubtful, _on(Resource.UNKNOWN))
        yield from _take(part, seconds * late, lambda _: for_peer)


def _nearby(seconds: Series, run: Run) -> Series:
    """The sum of the bins around each."""
    reach = int(_GPU_REACH_S / run.grid.step_s)
    return np.convolve(seconds, np.ones(2 * reach + 1))[reach : reach + len(seconds)]


def _at_work(process: Process) -> Series | None:
    """The seconds that its GPU's SMs prove to be work. A collective spins on only a few of them."""
    use = process.holdings.gpu_use
    sm_active = use.sm_active if use else None
    return None if sm_active is None else (sm_active / FULL).clip(max=1) * process.alive


def _unproven(process: Process, run: Run, gpu_time: Series, wire: Series) -> Series:
    """The busy time that may as well be a collective's waiting: all that the SMs do not prove to
    be work or, where they are not read, that in which the wire was busy too."""
    if not run.has_gpu_ranks:
        return run.grid.zeros()
    if (at_work := _at_work(process)) is None:
        return np.minimum(wire, gpu_time).clip(0)
    return (gpu_time - _nearby(at_work, run)).clip(0)


def _awaited_part(process: Process, run: Run) -> float:
    """The part of the wire's busy time for which a rank's GPU waits.

    All of it, if the wire is never free and there are SMs to spare. With gaps, the SMs' idle time,
    if the wire was busy and they were idle for most of training.
    """
    during = run.window.bins
    alive_s, wire_s = process.alive[during].sum(), run.traffic[process].wire[during].sum()
    if not run.has_gpu_ranks or not wire_s:
        return 0
    is_full = wire_s >= FULL * alive_s
    use = process.holdings.gpu_use
    if (sm_active := use.sm_active if use else None) is None:
        return 1 if is_full else 0
    spare_s = alive_s - sm_active[during] @ process.alive[during] / FULL
    if is_full:
        return 1 if spare_s > 0 else 0
    # A GPU that has no kernel to run is waiting for its host.
    busy = process.holdings.gpu_busy
    idle_s = alive_s if busy is None else (1 - busy[during]) @ process.alive[during]
    late_s = run.gpu_waiting.get(process, 0.0) * alive_s
    waited_s = min(wire_s, spare_s - idle_s - late_s)
    return float(waited_s / wire_s) if 2 * waited_s > alive_s else 0
