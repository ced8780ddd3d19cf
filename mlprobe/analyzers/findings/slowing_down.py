"""Steps that take longer and longer."""

from collections import Counter
from itertools import pairwise

import numpy as np

from mlprobe.analyzers.findings.finding import Evidence, Finding
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.units import duration

# Medians of fifths take no notice of a slow first step, a checkpoint or a short disturbance.
_PARTS = 5
_FEWEST_STEPS = _PARTS
# A neighbour on the core's other thread, or a lower clock, can make steps half as long again.
_SLOWER = 1.6
# It is a drift if nearly every part is this much slower than the last. One jump is a new phase.
_RISE = 1.04


def slowing_down(evidence: Evidence) -> Finding | None:
    steps = evidence.run.steps
    if not steps or steps.count < _FEWEST_STEPS:
        return None
    drifting = {p: series for p, series in steps.series.items() if _drifts(evidence, p, series)}
    if not drifting:
        return None
    process, series = next(iter(drifting.items()))
    first_s, last_s = _part_s(series, 0), _part_s(series, _PARTS - 1)
    lost_s = sum(_part_s(series, part) - first_s for part in range(_PARTS)) * series.count / _PARTS
    share = lost_s / evidence.run.window.length_s
    line = _grown_line(process, series)
    return Finding(
        share,
        f"Steps slow down from {_time(first_s)} to {_time(last_s)} as the job runs"
        + (f", most of all at {line.place}." if line else "."),
        evidence.fix(
            "stop_growth",
            "Look{at} for something that grows with every step, such as a list, a tensor or a graph"
            " that is kept, and bound it or build it once at the end.",
            at=f" at {line.place}" if line else "",
        ),
        node=process.node if len(drifting) < len(steps.series) else None,
        saved=share,
        explains=("hot_line",),
    )


def _time(seconds: float) -> str:
    return duration(seconds) if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _part_s(series: StepSeries, part: int) -> float:
    return series.step_s(0.5, part / _PARTS, (part + 1) / _PARTS)


def _drifts(evidence: Evidence, process: Process, series: StepSeries) -> bool:
    """A wait for a core is another finding's, so it is left out."""
    times_s = []
    for part in range(_PARTS):
        first, last = evidence.run.grid.bin_of(series.span_s(part / _PARTS, (part + 1) / _PARTS))
        queued = max(
            one.kernel.queue[first : last + 1].sum() / max(one.alive[first : last + 1].sum(), 1e-9)
            for one in {process, *evidence.run.counted}
        )
        times_s.append(_part_s(series, part) * (1 - min(queued, 1)))
    rises = sum(later > _RISE * earlier for earlier, later in pairwise(times_s))
    steady = rises >= _PARTS - 2 and times_s[-1] > np.median(times_s) > _RISE * times_s[0]
    slower = min(
        times_s[-1] / max(times_s[0], 1e-9), _part_s(series, _PARTS - 1) / _part_s(series, 0)
    )
    return bool(steady and slower >= _SLOWER)


def _grown_line(process: Process, series: StepSeries) -> Frame | None:
    """The user's line that takes most more time in the last steps than in as many of the first."""
    growth_s: Counter[Frame] = Counter()
    for sign, part in ((-1, 0), (1, _PARTS - 1)):
        span_s = series.span_s(part / _PARTS, (part + 1) / _PARTS)
        for stack, seconds in process.code.stack_seconds(*span_s):
            growth_s.update(dict.fromkeys(stack.site[-1:], sign * seconds))
    return max(+growth_s, key=growth_s.__getitem__, default=None)
