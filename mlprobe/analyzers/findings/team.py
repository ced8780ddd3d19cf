"""Findings about work that is shared out unevenly."""

from collections import Counter

import numpy as np

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.findings.finding import PLAIN, Evidence, Finding
from mlprobe.analyzers.platforms.rules import FrameKind, Tag
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.reduce.tasks import STAGE
from mlprobe.analyzers.vocabulary import Role
from mlprobe.units import percent

# A worker that nobody waits for is slow if it exchanges at under this part of its equals' pace.
_SLOW_PACE = 0.7


def uneven_work(evidence: Evidence) -> Finding | None:
    run, straggling = evidence.run, evidence.judgement.straggling
    if not straggling or not (culprit := straggling.culprit):
        return None
    others = (p for p in run.ranks if p is not culprit and run.ranks[p] != run.ranks[culprit])
    theirs = {frame for p in others for stack in p.code.stacks.values() for frame in stack.site}
    alone: Counter[Frame] = Counter()
    for stack, seconds in run.stack_seconds(culprit):
        if (
            theirs
            and stack.site
            and theirs.isdisjoint(stack.site)
            and stack.label.kind is not FrameKind.SLEEP
        ):
            alone.update({stack.site[0]: seconds})
    if alone.total() < straggling.waiting * run.window.length_s / 2:
        return None
    place = alone.most_common(1)[0][0].place
    return Finding(
        straggling.waiting,
        f"Only {culprit.name} runs {place}, and the others wait for it.",
        f"Give each rank a share of the work at {place}, or do it less often.",
        culprit.node,
        saved=evidence.saves("straggler"),
        explains=("hot_line",),
    )


def straggler(evidence: Evidence) -> Finding | None:
    fix = (
        "Compare its share of the data, its neighbours and its clock with the others', and"
        " rebalance."
    )
    if straggling := evidence.judgement.straggling:
        saved, waiting = evidence.saves("straggler"), straggling.waiting
        if culprit := straggling.culprit:
            message = (
                f"{culprit.name} takes longer over each step than the others, who wait for it."
            )
            return Finding(waiting, message, fix, culprit.node, saved)
        message = "A different worker is last in each step, and the rest wait for it."
        fix = "Even out the work in each step, as by bucketing samples by length."
        return Finding(waiting, message, fix, saved=waiting)

    run = evidence.run
    workers = [run.behaviours[p] for p in run.ranks if run.traffic[p].peers and not p.jvm]
    paces = [b.share(b.traffic.sent_bytes) for b in workers]
    if len(workers) < 2 or min(paces) >= _SLOW_PACE * max(paces):
        return None
    slowest, fastest, pace = (
        workers[np.argmin(paces)],
        workers[np.argmax(paces)],
        min(paces) / max(paces),
    )
    # Workers that talk to each other keep one pace, whatever each of them sends.
    if run.ranks.keys() & slowest.traffic.peers.keys() or not slowest.runs_code_of(fastest):
        return None
    who = slowest.process
    message = f"{who.name} goes at {percent(pace)} of the fastest worker's pace, and blocks nobody."
    return Finding((1 - pace) / len(workers), message, fix, who.node)


def driver_bound(evidence: Evidence) -> Finding | None:
    run = evidence.run
    drivers = [*run.having(Role.DRIVER), *run.executors]  # in local mode, one process is both
    shares = [evidence.causes.share(via=Via.PROVIDER, process=driver) for driver in drivers]
    # What Spark's driver does before the first task, it does only once.
    once_s = max(run.tasks.start_s.min() - run.window.start_s, 0) if len(run.tasks) else 0
    if sum(shares) - once_s / run.window.length_s < PLAIN:
        return None
    driver = drivers[np.argmax(shares)]
    stages = f", between {run.tasks.groupby(STAGE).ngroups:,} stages" if len(run.tasks) else ""
    works = " works or idles" if run.is_log else f", {driver.name}, works"
    stacks = run.stack_seconds(driver)
    planning_s = sum(seconds for stack, seconds in stacks if Tag.PLANS in stack.tags)
    fix = evidence.fix(
        "larger_rounds", "Move the driver's work to the workers, or hand out more at once."
    )
    if planning_s > sum(shares) * run.window.length_s / 2:
        stages = f" on query plans{stages}"
        fix = "Cut the plan with `localCheckpoint()` in each round: `cache()` does not shorten it."
    return Finding(
        sum(shares),
        f"Workers idle while the driver{works}{stages}. More workers will not help.",
        fix,
        driver.node,
        # A log cannot tell work from an idle session, which no fix would shorten.
        saved=None if run.is_log else sum(shares) * (1 - 1 / max(run.worker_count(), 2)),
    )
