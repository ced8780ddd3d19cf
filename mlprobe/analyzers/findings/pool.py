"""The evidence and the remedies of the rules about a driver that hands out tasks."""

from collections import Counter, defaultdict

import pandas as pd

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.data import AGAIN_AND_AGAIN, generations
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, Advice
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.platforms.rules import WAITING, Period, Tag
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.reduce.tasks import STAGE
from mlprobe.analyzers.vocabulary import Activity, Role
from mlprobe.units import size

# A core copies far more than this many bytes a second. Below it, the cost is that of each message.
_COPYING_RATE = 20e6


def _drivers(evidence: Evidence) -> list[Process]:
    """Of any pool but Spark's."""
    run = evidence.run
    if run.executors or not any(run.behaviours[worker].in_pool for worker in run.ranks):
        return []
    return run.having(Role.DRIVER)


def _waiting_line(evidence: Evidence) -> Frame | None:
    """Where the driver waits for its tasks."""
    seconds: Counter[Frame] = Counter()
    for driver in _drivers(evidence):
        for stack, time_s in evidence.run.stack_seconds(driver):
            if stack.site and stack.label.kind in WAITING:
                seconds.update({stack.site[-1]: time_s})
    return max(seconds, key=seconds.__getitem__, default=None)


def is_starting(cost: Cost) -> bool:
    return cost.own.stack.period is Period.STARTUP or not cost.own.stack.frames


def _generations(evidence: Evidence) -> int:
    counts = (generations(evidence.run, driver, Role.WORKER) for driver in _drivers(evidence))
    return max(counts, default=0)


def starts_again(_: Costs, evidence: Evidence) -> bool:
    return _generations(evidence) >= AGAIN_AND_AGAIN


def starts(_: Costs, evidence: Evidence) -> dict[str, object]:
    return {"times": _generations(evidence)}


def is_beyond_tasks_own(found: Costs, evidence: Evidence) -> bool:
    """Every Spark task is itself deserialized, and the first ones load Spark's classes as they
    are. That is all the serialization that a log shows."""
    run = evidence.run
    if not run.executors:
        return True
    if run.is_log or found.share < LARGE:
        return False
    computing = evidence.costs.where(lambda cost: cost.end.activity is Activity.COMPUTE)
    return found.where(_is_avoidable).share >= LARGE or found.share > computing.share


def _is_avoidable(cost: Cost) -> bool:
    """Any shuffle must encode and compress its rows. Only Java's way of doing so is a choice."""
    in_shuffle = cost.end.enclosing is Activity.SHUFFLE
    return bool(cost.line) or not in_shuffle or cost.has(Tag.JAVA_SERIALIZES)


def serialize_less(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    gain = float(ratio(evidence.saves("serialization"), evidence.path.serialization))
    saved = found.share * min(gain, 1)
    if _drivers(evidence):
        return evidence.advise("send_once", saved, _waiting_line(evidence))
    # What Spark serializes within its JVMs, the user has no code to change for.
    executors = evidence.run.executors.values()
    if executors and not line and not any(executor.pythons for executor in executors):
        return None
    return evidence.advise("serialize_less", saved, line)


def hands_out_tasks(_: Costs, evidence: Evidence) -> bool:
    """Workers that exchange gradients among themselves are not being handed anything."""
    run = evidence.run
    train_together = any(
        run.behaviours[worker].steps and run.traffic[worker].peers.keys() & run.ranks.keys()
        for worker in run.ranks
    )
    return bool(_drivers(evidence)) and not train_together


def _bytes_per_s(evidence: Evidence) -> float:
    run = evidence.run
    return sum(run.rate(run.traffic[worker].job_bytes) for worker in run.ranks)


def _has_small_tasks(found: Costs, evidence: Evidence) -> bool:
    encoding = evidence.costs.where(lambda cost: cost.end.activity is Activity.SERIALIZATION)
    cores = (found.share + encoding.share) * evidence.run.worker_count()
    return bool(0 < ratio(_bytes_per_s(evidence), cores) < _COPYING_RATE)


def what_moves(found: Costs, evidence: Evidence) -> dict[str, object]:
    if _has_small_tasks(found, evidence):
        return {"what": "many small tasks"}
    rate = _bytes_per_s(evidence)
    return {"what": f"tasks' data, {size(rate)} a second," if rate else "tasks' data"}


def cheaper_tasks(found: Costs, _: Frame | None, evidence: Evidence) -> Advice | None:
    remedy = "larger_tasks" if _has_small_tasks(found, evidence) else "send_once"
    return evidence.advise(remedy, 0.9 * found.share, _waiting_line(evidence))


def has_cores_for_all(found: Costs, evidence: Evidence) -> bool:
    """Where no core is free, it is for cores that the workers take turns."""
    run, workers = evidence.run, evidence.run.worker_count()
    if not _drivers(evidence) or workers < 2 or evidence.judgement.straggling:
        return False
    return sum(map(evidence.spare_cores, run.ranks)) >= found.share * workers / 2


def wait_for_all(found: Costs, _: Frame | None, evidence: Evidence) -> Advice | None:
    return evidence.advise("wait_for_all", found.share, _waiting_line(evidence))


def waits_for_driver(found: Costs, evidence: Evidence) -> bool:
    """In Spark's local mode, one process is both the driver and the executor."""
    run = evidence.run
    # What Spark's driver does before the first task, it does only once.
    once_s = max(run.tasks.start_s.min() - run.window.start_s, 0) if len(run.tasks) else 0
    recurs = found.share - once_s / run.window.length_s >= LARGE
    return bool(recurs) and found.process in (*run.having(Role.DRIVER), *run.executors)


def _mostly_plans(found: Costs) -> bool:
    return 2 * found.where(lambda cost: cost.has(Tag.PLANS)).share > found.share


def drivers_work(found: Costs, evidence: Evidence) -> dict[str, object]:
    run = evidence.run
    works = "works or idles" if run.is_log else "works"
    if _mostly_plans(found):
        works += " on query plans"
    elif found.line:
        works += f", most of all at {found.line.place}"
    if len(run.tasks):
        works += f", between {run.tasks.groupby(STAGE).ngroups:,} stages"
    return {"works": works}


def _saved_by_sharing(found: Costs, evidence: Evidence) -> float:
    return found.share * (1 - 1 / max(evidence.run.worker_count(), 2))


def _is_in_estimators(evidence: Evidence) -> bool:
    """Whether most of the jobs' time is MLlib's. The user then has no rounds to change."""
    jobs = pd.concat([node.jobs for node in evidence.run.nodes])
    length_s = jobs.end_s - jobs.start_s
    return bool(2 * length_s[jobs.fits].sum() > length_s.sum())


def one_select(found: Costs, _: Frame | None, evidence: Evidence) -> Advice | None:
    """If the driver is in `withColumn` for most of training."""
    window = evidence.run.window
    lines: dict[Frame, float] = defaultdict(float)
    for driver in evidence.run.having(Role.DRIVER):
        for stack, seconds in driver.code.stack_seconds(window.start_s, window.end_s):
            if stack.site and any(f.function.endswith("withColumn") for f in stack.frames):
                lines[stack.site[-1]] += seconds
    if 2 * sum(lines.values()) <= window.length_s:
        return None
    return evidence.advise("one_select", 0.9 * found.share, max(lines, key=lines.__getitem__))


def cut_plan(found: Costs, _: Frame | None, evidence: Evidence) -> Advice | None:
    """Planning that takes as long in the last round as in the first is not for a growing plan."""
    steps = evidence.run.steps
    series = steps.series.values() if steps else ()
    grows = any(one.mean_s(0.8, 1) > (1 + LARGE) * one.mean_s(0.2, 0.4) for one in series)
    if not grows or not _mostly_plans(found) or _is_in_estimators(evidence):
        return None
    return evidence.advise("cut_plan", _saved_by_sharing(found, evidence))


def move_driver_work(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    # A log cannot tell work from an idle session, which no fix would shorten.
    if evidence.run.is_log or _mostly_plans(found) or _is_in_estimators(evidence):
        return None
    return evidence.advise("move_driver_work", _saved_by_sharing(found, evidence), line)
