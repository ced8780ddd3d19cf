"""The second shape of finding: two slices of the time differ, and their trees say where."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mlprobe.analyzers.costs import tree
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings import gpu
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import Finding
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.analyzers.reduce.training_thread import share
from mlprobe.analyzers.vocabulary import Bottleneck, Resource, Section
from mlprobe.units import brief, percent

# Medians of fifths take no notice of a slow first step, a checkpoint or a short disturbance.
_PARTS = 5
# A neighbour on the core's other thread, or a lower clock, can make steps half as long again.
_SLOWER = 1.6
# It is a drift if nearly every part is this much slower than the last. One jump is a new phase.
_RISE = 1.04
# A worker that nobody waits for is slow if it exchanges at under this part of its equals' pace.
_SLOW_PACE = 0.7
_PIPELINES = (
    "torch.distributed.pipelining.* deepspeed.runtime.pipe.*"
    " megatron.core.pipeline_parallel.p2p_communication.*"
)


def slowing_down(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """The last steps against as many of the first."""
    steps = evidence.run.steps
    if not steps or steps.count < _PARTS:
        return
    drifting = {p: series for p, series in steps.series.items() if _drifts(evidence, p, series)}
    if not drifting:
        return
    process, series = next(iter(drifting.items()))
    times_s = [_step_s(series, part) for part in range(_PARTS)]
    lost_s = sum(time_s - times_s[0] for time_s in times_s) * series.count / _PARTS
    early, late = (process.code.stack_seconds(*_span_s(series, part)) for part in (0, _PARTS - 1))
    if share(late, lambda stack: stack.section is Section.COMPILATION) > 0.5:
        return  # larger shapes take longer to compile, and compiling has a rule of its own
    line = _last(tree.main_path(tree.excess(tree.tree_of(late), tree.tree_of(early))))
    found = unclaimed.at_most(
        lost_s / evidence.run.window.length_s, first=lambda cost: line in cost.own.stack.frames
    )
    most = f", most of all at {line.place}" if line else ""
    yield Finding(
        found,
        f"Steps slow down from {brief(times_s[0])} to {brief(times_s[-1])} as the job runs{most}.",
        [evidence.advise(_remedy_for_growth(line), found.share, line)],
        process.node if len(drifting) < len(steps.series) else None,
        line.place if line else None,
    )


def _remedy_for_growth(line: Frame | None) -> str:
    return "one_select" if line and ".withColumn" in line.source else "bound_growth"


def _last(path: tree.Path) -> Frame | None:
    """A compiled program's frames have no lines."""
    return path[-1] if path and path[-1].line else None


def _step_s(series: StepSeries, part: int) -> float:
    return series.step_s(0.5, part / _PARTS, (part + 1) / _PARTS)


def _span_s(series: StepSeries, part: int) -> tuple[float, float]:
    return series.span_s(part / _PARTS, (part + 1) / _PARTS)


def _drifts(evidence: Evidence, process: Process, series: StepSeries) -> bool:
    """A wait for a core is another finding's, so it is left out."""
    times_s = []
    for part in range(_PARTS):
        first, last = evidence.run.grid.bin_of(_span_s(series, part))
        queued = max(
            one.kernel.queue[first : last + 1].sum() / max(one.alive[first : last + 1].sum(), 1e-9)
            for one in {process, *evidence.run.counted}
        )
        times_s.append(_step_s(series, part) * (1 - min(queued, 1)))
    rises = sum(later > _RISE * earlier for earlier, later in pairwise(times_s))
    steady = rises >= _PARTS - 2 and times_s[-1] > np.median(times_s) > _RISE * times_s[0]
    slower = min(
        times_s[-1] / max(times_s[0], 1e-9), _step_s(series, _PARTS - 1) / _step_s(series, 0)
    )
    return bool(steady and slower >= _SLOWER)


def _waits_for_straggler(unclaimed: Costs) -> Costs:
    """Beneath these waits lies what the slow worker does more of than the rest."""
    return unclaimed.where(lambda cost: cost.bottleneck is Bottleneck.STRAGGLER)


def _extra_path(waits: Costs) -> tree.Path:
    return tree.main_path(Counter(waits.by(lambda cost: tree.path_of(cost.end.stack))))


def _rank_of(culprit: Process, evidence: Evidence) -> list[int]:
    rank = evidence.run.ranks.get(culprit)
    return [] if rank is None else [rank]


def uneven_work(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """One rank against the rest: it evaluates or logs, and they never do."""
    run, straggling = evidence.run, evidence.judgement.straggling
    if not straggling or not (culprit := straggling.culprit):
        return
    waits = _waits_for_straggler(unclaimed)
    others = (p for p in run.ranks if p is not culprit and run.ranks[p] != run.ranks[culprit])
    theirs = {frame for p in others for stack in p.code.stacks.values() for frame in stack.frames}
    line = next((frame for frame in _extra_path(waits) if frame not in theirs), None)
    has_duty = waits.where(lambda cost: cost.end.stack.section is not Section.OTHER)
    if theirs and line and 2 * has_duty.share > waits.share:
        yield Finding(
            waits,
            f"Only {culprit.name} runs {line.place}, and the others wait for it.",
            [evidence.advise("share_work", min(waits.share, evidence.saves("straggler")), line)],
            culprit.node,
            line.place,
            ranks=_rank_of(culprit, evidence),
        )


def straggler(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """One rank against the rest: it takes longer over the same step."""
    if not (straggling := evidence.judgement.straggling):
        yield from _slow_but_not_awaited(unclaimed, evidence)
        return
    waits = _waits_for_straggler(unclaimed)
    saved = min(waits.share, evidence.saves("straggler"))
    if not (culprit := straggling.culprit):
        message = "A different worker is last in each step, and the rest wait for it."
        yield Finding(waits, message, [evidence.advise("even_batches", saved)])
        return
    on_gpu = waits.where(lambda cost: cost.end.resource is Resource.GPU)
    if 2 * on_gpu.share > waits.share and gpu.keeps_its_clock(evidence, culprit):
        remedy = "shorter_stage" if evidence.job.runs(_PIPELINES) else "even_batches"
        yield Finding(
            waits,
            f"The GPU of {culprit.name} works longer in each step than the others, who wait for it."
            " Its clock is as fast as theirs, which points to more work and not to a bad machine.",
            [evidence.advise(remedy, saved, worker=culprit.name)],
            culprit.node,
            ranks=_rank_of(culprit, evidence),
        )
        return
    line = _last(_extra_path(waits))
    operator = f" in `{waits.operator}`" if waits.operator else ""
    yield Finding(
        waits,
        f"{culprit.name} takes longer{operator}{places(line)['at']} in each step than the others,"
        " who wait for it.",
        [evidence.advise("rebalance", saved, line, worker=culprit.name)],
        culprit.node,
        line.place if line else None,
        ranks=_rank_of(culprit, evidence),
    )


def _slow_but_not_awaited(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
    workers = [run.behaviours[p] for p in run.ranks if run.traffic[p].peers and not p.jvm]
    # Those that are handed tasks go at their own pace.
    workers = [worker for worker in workers if worker.steps or not worker.in_pool]
    paces = [worker.share(worker.traffic.sent_bytes) for worker in workers]
    if len(workers) < 2 or min(paces) >= _SLOW_PACE * max(paces):
        return
    slowest, fastest = workers[np.argmin(paces)], workers[np.argmax(paces)]
    # Workers that talk to each other keep one pace, whatever each of them sends.
    if run.ranks.keys() & slowest.traffic.peers.keys() or not slowest.runs_code_of(fastest):
        return
    slow, pace = slowest.process, min(paces) / max(paces)
    yield Finding(
        unclaimed.where(lambda cost: slow in cost.own.seconds).at_most((1 - pace) / len(workers)),
        f"{slow.name} goes at {percent(pace)} of the fastest worker's pace, and blocks nobody.",
        [evidence.advise("rebalance", worker=slow.name)],
        slow.node,
        ranks=_rank_of(slow, evidence),
    )
