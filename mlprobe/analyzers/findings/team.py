"""Findings about work that is shared out unevenly."""

import numpy as np

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.findings.finding import PLAIN, Evidence, Finding
from mlprobe.analyzers.reduce.tasks import STAGE
from mlprobe.analyzers.vocabulary import Role
from mlprobe.units import duration, percent

# A task is skewed if it takes this many times the stage's median, and is not alone in reading more.
_SKEW = 3
# A worker that nobody waits for is slow if it exchanges at under this part of its equals' pace.
_SLOW_PACE = 0.7


def straggler(evidence: Evidence) -> Finding | None:
    fix = "Compare its data, neighbours and clock with the others'. Rebalance, or replace the node."
    if straggling := evidence.straggling:
        if culprit := straggling.culprit:
            message = (
                f"The others wait for {culprit.name} {percent(straggling.waiting)} of the time."
            )
            return Finding(straggling.waiting, message, fix, culprit.node)
        message = "A different worker is last in each step, and the rest wait for it."
        return Finding(
            straggling.waiting,
            message,
            "Even out the work in each step, as by bucketing samples by length.",
        )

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
    if sum(shares) < PLAIN:
        return None
    driver = drivers[np.argmax(shares)]
    stages = f", between {run.tasks.groupby(STAGE).ngroups:,} stages" if len(run.tasks) else ""
    works = " works or idles" if run.is_log else f", {driver.name}, works"
    return Finding(
        sum(shares),
        f"Workers idle while the driver{works}{stages}. More workers will not help.",
        "Run fewer, larger jobs, and move the driver's work to the workers.",
        driver.node,
    )


def skew(evidence: Evidence) -> Finding | None:
    tasks = evidence.run.tasks
    if tasks.empty:
        return None
    tasks = tasks.assign(
        length_s=tasks.end_s - tasks.start_s,
        read_bytes=tasks.local_read_bytes + tasks.remote_read_bytes + tasks.input_bytes,
    )
    stages = tasks.groupby(STAGE)
    medians = stages[["length_s", "read_bytes"]].transform("median")
    # The first tasks on an executor are slow too, but all of them are, and with no more to read.
    longest = tasks.loc[stages.length_s.idxmax()]
    rest = tasks.drop(longest.index)
    others = rest.groupby(STAGE).agg(second_s=("length_s", "max"), others_end_s=("end_s", "max"))
    longest = longest.join(others, on=STAGE)
    medians = medians.loc[longest.index]
    skewed = longest[
        (longest.length_s > _SKEW * medians.length_s)
        & (
            (longest.read_bytes > _SKEW * medians.read_bytes)
            | (longest.length_s > _SKEW * longest.second_s)
        )
    ]
    alone_s = (skewed.end_s - skewed.others_end_s).clip(0).fillna(0)
    if not alone_s.any():
        return None
    task = skewed.assign(median_s=medians.length_s).iloc[int(alone_s.argmax())]
    return Finding(
        alone_s.sum() / evidence.run.window.length_s,
        f"One task of stage {task.stage} took {duration(task.length_s)}, against a median of"
        f" {duration(task.median_s)}.",
        "Salt or filter the hot key, combine before the shuffle, or turn on"
        " spark.sql.adaptive.skewJoin.",
        str(task.host) or None,
    )
