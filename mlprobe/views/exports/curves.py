"""The points that TensorBoard and MLflow are given."""

import math
from typing import NamedTuple

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.curves import step_curves
from mlprobe.errors import MlprobeError


class Point(NamedTuple):
    name: str
    step: int
    unix_s: float
    value: float


def points(analysis: Analysis, first_step: int) -> list[Point]:
    """In the order of their steps. `first_step` is the user's number for the loop's first."""
    if (curves := step_curves(analysis)).empty:
        why = analysis.summary.steps_reason or "This kind of input has none."
        raise MlprobeError(
            f"no steps were counted, so there is nothing to put on a step axis.\n{why}\n"
            "`--to perfetto` shows the run against time."
        )
    times_s = curves.pop("end_s") + (analysis.summary.started_unix_s or 0)
    return [
        Point(f"mlprobe/{name}", first_step + step, unix_s, value)
        for step, unix_s, row in zip(curves.index, times_s, curves.to_dict("records"), strict=True)
        for name, value in row.items()
        if not math.isnan(value)
    ]
