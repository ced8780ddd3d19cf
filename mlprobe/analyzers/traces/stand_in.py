"""What the judge and the rules consult beside the costs: a run with a stand-in for each worker.

A stand-in has its worker's stacks and totals, spread evenly over the traced time.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Cause, Causes, bottleneck_of
from mlprobe.analyzers.attribute.cells import Cell, Cells, Ledger
from mlprobe.analyzers.costs.stragglers import WAITING, Straggling
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.merge.roles import Decision
from mlprobe.analyzers.merge.run import Run, merge
from mlprobe.analyzers.merge.window import Window
from mlprobe.analyzers.reduce.gpus import Use
from mlprobe.analyzers.reduce.model import Code, Holdings, Kernel, Process, State, TraceFacts
from mlprobe.analyzers.reduce.node import reduce
from mlprobe.analyzers.reduce.stacks import UNSEEN
from mlprobe.analyzers.summary import Steps
from mlprobe.analyzers.traces.costs import TracedTime
from mlprobe.analyzers.traces.team import Team
from mlprobe.analyzers.vocabulary import Bottleneck, Role
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import EventKind, is_half_precision
from mlprobe.recording.header import Header
from mlprobe.recording.reader import Recording, as_table
from mlprobe.recording.schema import TABLES

# A trace's times are exact, so they count for more samples than any verdict needs.
_TICKS = 1e6
# Remedies ask which of a library's functions a job runs. These names of events give them away.
_FUNCTIONS = {
    r"nn\.Module: |Optimizer\.step": "torch.nn.modules.module._call_impl",
    r"enumerate\(DataLoader\)": "torch.utils.data.dataloader.__next__",
    r"DistributedDataParallel\.": "torch.nn.parallel.distributed.forward",
    r"FSDP::": "torch.distributed.fsdp._fully_shard._fsdp_state._pre_forward",
    r"FullyShardedDataParallel\.": "torch.distributed.fsdp.fully_sharded_data_parallel.forward",
    r"Torch-Compiled|CompiledF|triton_\w+_fused": "torch._dynamo.eval_frame.compile_wrapper",
}
_PINS_MEMORY = "torch.utils.data._utils.pin_memory.pin_memory"


@dataclass(frozen=True, eq=False)
class StandIn(Process):
    called: str = ""

    @property
    def name(self) -> str:
        return self.called


def run_of(team: Team, time: TracedTime, steps: Steps | None) -> Run:
    """Its processes are in the order of the team's workers."""
    grid = Grid(0, team.traced_s, len(team.workers))
    tables = {name: as_table(layout, []) for name, layout in TABLES.items()}
    node = reduce(Recording(Header(node="", started_at=0, command=[]), tables, True), grid)
    libraries = _functions(team)
    processes = [_stand_in(team, time, n, grid, libraries) for n in range(len(team.workers))]
    machine = replace(node.machine, ticks=_evenly(_TICKS, grid), trace=_facts(team, steps))
    run = merge([replace(node, lives=[*processes], machine=machine, sensors=[])], grid)
    return replace(
        run,
        decisions=dict.fromkeys(processes, Decision(Role.WORKER, [], contested=False)),
        ranks={p: worker.source.rank for p, worker in zip(processes, team.workers, strict=True)},
        window=Window.of_bins(0, grid.bins, grid),
        counted=dict.fromkeys(processes, np.ones(grid.bins)),
    )


def attribution_of(run: Run, costs: Costs) -> Attribution:
    grid = run.grid
    cells: dict[object, Counter[Cell]] = {process: Counter() for process in run.processes}
    for spent in costs.by(lambda cost: cost.own):
        for process, seconds in spent.seconds.items():
            cells[process].update({spent.cell: seconds})
    ledgers = {}
    for process in run.processes:
        own = Cells(grid.bins, ((cell, _evenly(s, grid)) for cell, s in cells[process].items()))
        ledgers[process] = Ledger(own, own.own(), {}, grid.zeros(), grid.zeros())
    causes = Causes.of((cause, _evenly(s, grid)) for cause, s in _causes(costs).items())
    return Attribution(run, ledgers, grid.zeros(), causes, sum(cells.values(), Counter()))


def straggling_of(team: Team, run: Run, costs: Costs) -> Straggling | None:
    waits = costs.where(lambda cost: cost.bottleneck is Bottleneck.STRAGGLER)
    if team.late is not None:
        return Straggling(run.processes[team.late], team.others_wait(team.late), _causes(waits))
    return Straggling(None, waits.share, _causes(waits)) if waits.share >= WAITING else None


def _causes(costs: Costs) -> Counter[Cause]:
    """As in a recording, a wait for a straggler has the cause that the straggler has."""
    causes: Counter[Cause] = Counter()
    for cost, share in costs:
        bottleneck = cost.bottleneck
        if bottleneck is Bottleneck.STRAGGLER:
            bottleneck = bottleneck_of(cost.end.cell)
        causes.update({Cause(bottleneck, *cost.end.cell, cost.via, None): share * costs.whole_s})
    return causes


def _evenly(amount: float, grid: Grid) -> Series:
    return grid.spread(0, grid.wall_s, amount)


def _stand_in(
    team: Team, time: TracedTime, number: int, grid: Grid, libraries: frozenset[str]
) -> Process:
    worker, parts = team.workers[number], team.seconds.iloc[number]
    alive, none = _evenly(parts.sum(), grid), grid.zeros()
    # The order of the looks is not kept, so each section is one stretch.
    seconds = sorted(time.stack_seconds(number).items(), key=lambda pair: pair[0].section)
    spans_s = np.array([time_s for _, time_s in seconds])
    samples = pd.DataFrame(
        {"start_s": spans_s.cumsum() - spans_s, "span_s": spans_s, "stack": range(len(seconds))}
    )
    stacks = dict(enumerate(stack for stack, _ in seconds))
    holdings = Holdings(libraries, gpu_use=Use() if team.on_gpu or team.misses_gpu else None)
    if team.on_gpu:
        busy_s = parts[[Part.KERNELS, Part.TRANSFER, Part.WAIT, Part.COLLECTIVES]].sum()
        holdings = replace(holdings, gpu_busy=np.full(grid.bins, busy_s / parts.sum()))
    return StandIn(
        node=worker.source.host or "",
        pid=worker.source.pid or 0,
        command=[],
        variables={},
        start_s=0,
        end_s=grid.wall_s,
        cpu_s=0,
        peak_rss_bytes=0,
        kernel=Kernel(alive, np.zeros((grid.bins, len(State))), *[none] * 10),
        code=Code({UNSEEN: alive}, {}, none, none, none, samples, stacks=stacks),
        jvm={},
        holdings=holdings,
        brief_children_cpu=none,
        called=worker.name,
    )


def _functions(team: Team) -> frozenset[str]:
    names = {name for worker in team.workers for _, name in worker.counts}
    functions = {"torch"}
    for pattern, function in _FUNCTIONS.items():
        if any(map(re.compile(pattern).match, names)):
            functions.add(function)
    copies = team.named(EventKind.COPY).name
    if "Pinned" in next((name for name in copies if "HtoD" in name), ""):
        functions.add(_PINS_MEMORY)
    return frozenset(functions)


def _facts(team: Team, steps: Steps | None) -> TraceFacts:
    sources, table = [worker.source for worker in team.workers], team.waits.table
    hosts, lost_s = {source.host for source in sources}, table.groupby("collective").lost_s.sum()
    loaders = " ".join(team.named(EventKind.INPUT).name)
    return TraceFacts(
        parts=team.parts,
        complete=all(source.complete for source in sources),
        steps=steps.count if steps else 0,
        ranks=team.processes,
        missing_ranks=team.missing_ranks,
        misses_gpu=team.misses_gpu,
        machine_has_gpus=any(source.has_gpus for source in sources),
        on_one_host=len(hosts) == 1 and None not in hosts,
        clocks_apart_s=max(team.waits.ahead_s) - min(team.waits.ahead_s),
        mixes_groups=any(source.has_subgroups for source in sources) and not table.grouped.all(),
        waits_once=bool(lost_s.max() > lost_s.sum() / 2),
        loads_in_loop="_SingleProcess" in loaders and "_MultiProcessing" not in loaders,
        has_cuda_graphs=any("GraphLaunch" in name for name in team.named(EventKind.LAUNCH).name),
        has_half_kernels=any(map(is_half_precision, team.named(EventKind.KERNEL).name)),
        lacks_bfloat16=any(source.lacks_bfloat16 for source in sources),
    )
