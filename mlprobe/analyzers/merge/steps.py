"""Whose steps are the job's, and whether they can be trusted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from mlprobe.analyzers.merge.main_stretch import MAIN_SPAN
from mlprobe.analyzers.merge.window import Window
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.model import Node, Process, ProcessLifetime
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.analyzers.reduce.tasks import actions, aggregating, only_caches
from mlprobe.analyzers.reduce.training_thread import share
from mlprobe.analyzers.vocabulary import Role, Unit

# Spark loads and caches its data first, which can take longer than a short job's rounds.
_SPARK_SPAN = 0.25
_FEWEST_JOBS = 3
# A job that goes on for this long after its loop, and is not seen to end well, may have hung.
_LONGEST_TEARDOWN_S = 10.0
_ADVICE = " Call `mlprobe.step()` at the end of each step."


@dataclass(frozen=True)
class JobSteps:
    # By worker, or of the driver where that runs the loop. A restarted rank's are its last one's.
    series: dict[Process, StepSeries]
    fixes_window: bool = True

    @property
    def unit(self) -> str:
        return next(iter(self.series.values())).unit

    @property
    def count(self) -> int:
        """Of one worker."""
        return round(np.median([series.count for series in self.series.values()]))

    @property
    def backward_passes(self) -> int | None:
        """Of one worker, during training."""
        passes = _median(series.backward_passes for series in self.series.values())
        return round(passes) if passes else None

    @property
    def passes_per_step(self) -> float | None:
        """The backward passes whose gradients are added up for one step."""
        return _median(series.passes_per_step for series in self.series.values())

    @property
    def samples_per_pass(self) -> float | None:
        """The micro-batch of one worker."""
        return _median(series.samples_per_pass for series in self.series.values())

    def span_s(self, work: Window, exit_code: int | None) -> tuple[float, float]:
        """Whatever a job that failed or hung was doing last is not teardown."""
        start_s = min(series.start_s for series in self.series.values())
        end_s = max(series.end_s for series in self.series.values())
        if exit_code or (exit_code is None and work.end_s - end_s > _LONGEST_TEARDOWN_S):
            end_s = max(end_s, work.end_s)
        return start_s, end_s


def _median(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure]
    return round(float(np.median(known)), 2) if known else None


def merge_steps(
    nodes: list[Node],
    roles: dict[Process, Role],
    ranks: dict[Process, int | None],
    work: Window,
    is_spark: bool,
) -> JobSteps | str:
    """Or why there are none. `work` is the window as it would be without them."""
    found = {life: steps for node in nodes for life, steps in node.steps.items()}
    drivers = [process for process, role in roles.items() if role is Role.DRIVER]
    jobs = pd.concat([node.jobs for node in nodes], ignore_index=True)
    # In local mode the script is all that stands for the driver.
    teams = [[p for p, role in roles.items() if role is not Role.WORKER and _asks_spark(p)]]
    reason = ""
    for team in [*teams, list(ranks)] if is_spark else [list(ranks), drivers]:
        series = {p: one for p in team if isinstance(one := found.get(p), StepSeries)}
        series = {p: one for p, one in series.items() if p in ranks or not _polls(p, one)}
        if not series or (2 * len(series) < len(team) and team[0] in ranks):
            reason = reason or next((why for p in team if isinstance(why := found.get(p), str)), "")
            continue
        unit = Counter(one.unit for one in series.values()).most_common(1)[0][0]
        steps = JobSteps(_by_rank({p: s for p, s in series.items() if s.unit == unit}, ranks))
        start_s, end_s = steps.span_s(work, 0)
        enough_s = MAIN_SPAN * work.length_s
        if is_spark:
            inside = jobs.start_s.between(start_s, end_s)
            enough_s = _SPARK_SPAN * work.length_s * (2 * inside.sum() <= len(jobs))
        if any(one.confirmed for one in series.values()) or end_s - start_s >= enough_s:
            return steps
        line = next(iter(series.values())).line
        reason = reason or f"The loop at {line and line.place} is too little of the job's work."
    if wanted := next((node.header.step_loop for node in nodes if node.header.step_loop), None):
        return reason or f"No loop was seen at {wanted}, or anywhere else."
    if is_spark and ranks and (rounds := _of_jobs(jobs, work)):
        # What a log leaves out of the window could not be seen anywhere else.
        fixes = rounds.confirmed and nodes[0].machine.logged_slots is None
        return JobSteps({next(iter(drivers or ranks)): rounds}, fixes)
    return reason + _ADVICE if reason else _why_none(nodes, [*ranks, *drivers], is_spark)


def _asks_spark(process: Process) -> bool:
    frames = (frame for stack in process.code.stacks.values() for frame in stack.frames)
    return any(frame.package == "py4j" for frame in frames)


def _polls(driver: Process, series: StepSeries) -> bool:
    """A loop that mostly sleeps is watching the workers, and not driving them."""
    times = driver.code.stack_seconds(series.start_s, series.end_s)
    return (
        series.unit == Unit.LOOP and share(times, lambda s: s.label.kind is FrameKind.SLEEP) > 0.5
    )


def _by_rank(
    series: dict[Process, StepSeries], ranks: dict[Process, int | None]
) -> dict[Process, StepSeries]:
    """The steps of a rank that was restarted carry on from those of the process before."""
    joined = dict(series)
    order = sorted(series, key=lambda p: (str(ranks.get(p)), p.start_s))
    for earlier, later in pairwise(order):
        before, after = joined[earlier], joined[later]
        same = ranks.get(later) is not None and ranks.get(later) == ranks.get(earlier)
        if same and before.end_s <= after.start_s:
            moved = after.stretches.assign(first=after.stretches["first"] + before.count)
            joined[later] = replace(
                after,
                stretches=pd.concat([before.stretches, moved], ignore_index=True),
                paused_s=before.paused_s + after.start_s - before.end_s,
                start_s=joined.pop(earlier).start_s,
                backward_passes=(before.backward_passes or 0) + (after.backward_passes or 0)
                or None,
            )
    return joined


def _of_jobs(jobs: pd.DataFrame, work: Window) -> StepSeries | None:
    """The jobs that one line keeps starting. A round lasts until the next begins."""
    calls = actions(jobs)
    groups = [
        rows
        for _, rows in calls.groupby("name")
        if _are_rounds(rows) and not only_caches(jobs, rows.start_s.min(), rows.end_s.max())
    ]
    if not groups:
        return None
    rows = max(groups, key=lambda rows: (rows.end_s - rows.start_s).sum()).sort_values("start_s")
    edges_s = np.r_[rows.start_s, rows.end_s.max()]
    # An estimator passes over the data before its first round, and that is part of its fit.
    fit = jobs[jobs.fits]
    start_s, end_s = min([edges_s[0], *fit.start_s.dropna()]), max([edges_s[-1], *fit.end_s])
    if (span_s := end_s - start_s) < _SPARK_SPAN * work.length_s:
        return None
    table = pd.DataFrame({"start_s": edges_s[:-1], "end_s": edges_s[1:], "first": range(len(rows))})
    table = table.assign(count=1, busy_s=np.diff(edges_s), error_s=0.0)
    most_calls = 2 * len(rows) > len(calls)
    confirmed = bool(aggregating(rows).all() or most_calls or span_s >= MAIN_SPAN * work.length_s)
    return StepSeries(Unit.SPARK_JOB, table, start_s, end_s, confirmed)


def _are_rounds(calls: pd.DataFrame) -> bool:
    """Spark gives unrelated calls the same name too. A loop's come in runs, or in a fixed order."""
    if len(calls) < _FEWEST_JOBS:
        return False
    calls_apart = np.diff(calls.index)
    return bool(np.median(calls_apart) == 1 or np.ptp(calls_apart) == 0)


def _why_none(nodes: list[Node], team: list[ProcessLifetime], is_spark: bool) -> str:
    off = (s.reason for n in nodes for s in n.sensors if s.name == "steps" and s.state == "off")
    if reason := next(filter(None, off), None):
        return reason
    if is_spark:
        return "No line kept starting Spark jobs for a good part of the run."
    if not any(isinstance(life, Process) and life.code.stacks for life in team):
        return "No worker was seen to run Python, and steps are counted in Python's loops."
    readable = "Loops are read on standard builds of Python 3.11 to 3.15."
    return f"No training loop was seen. {readable}{_ADVICE}"
