"""A trace's steps, and their figures for the summary."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mlprobe.analyzers.summary import SlowStep, Steps
from mlprobe.analyzers.tables.steps import MOST_LISTED, SLOW
from mlprobe.analyzers.traces.events import Events, Mask
from mlprobe.analyzers.traces.intervals import Times
from mlprobe.importers.traces.kinds import OPERATORS, EventKind

NO_STEPS = (
    "The trace marks no steps, and has no optimizer's. Give the profiler a `schedule`, and call"
    " its `step()` after each batch."
)


def steps_of(events: Events, drives: Mask, first_s: float) -> tuple[str | None, pd.DataFrame]:
    """Their unit, and each one's start and end."""
    marked = events.of(EventKind.STEP)
    starts, ends = np.sort(marked.starts), np.sort(marked.ends)
    if len(marked) > 1:
        # The last `step()` opens one more, which the profiler closes as it stops.
        work = events.labelled(*OPERATORS, EventKind.LAUNCH)[events.label]
        stub = work.any() and not (work & (events.starts >= starts[-1])).any()
        starts, ends = starts[: len(starts) - stub], ends[: len(ends) - stub]
    unit = "profiler step" if len(marked) else None
    updates = events.having(drives & events.labelled(EventKind.OPTIMIZER))
    if not unit and len(updates):
        # With several optimizers, a step ends with the one that comes last.
        last = events.labels[updates.label[updates.ends.argmax()]].name
        ends = updates.having(np.array([label.name == last for label in events.labels])).time().ends
        unit, starts = "optimizer step", np.r_[first_s, ends][:-1]
    return unit, pd.DataFrame({"start_s": starts, "end_s": ends})[starts < ends]


def step_summary(unit: str, table: pd.DataFrame) -> Steps:
    """From the steps of all processes."""
    every = [rows.step_s.to_numpy() for _, rows in table.groupby("process")]

    def median(figure: Callable[[Times], float]) -> float:
        return float(f"{np.median([figure(lengths) for lengths in every]):.5g}")

    def tenth(lengths: Times) -> float:
        return lengths[: max(len(lengths) // 10, 1)].mean()

    median_s = median(lambda lengths: float(np.median(lengths)))
    # Ranks that wait for each other are slow together, so each step is listed once.
    numbered = table.assign(index=table.groupby("process").cumcount())
    slow = numbered[numbered.step_s > SLOW * median_s].sort_values("step_s", ascending=False)
    return Steps(
        unit=unit,
        count=round(median(len)),
        per_s=median(lambda lengths: 1 / lengths.mean()),
        median_s=median_s,
        p95_s=median(lambda lengths: float(np.quantile(lengths, 0.95))),
        first_tenth_s=median(tenth),
        last_tenth_s=median(lambda lengths: tenth(lengths[::-1])),
        slowest=[
            SlowStep(row["index"], round(row["start_s"], 6), round(row["step_s"], 6))
            for row in slow.drop_duplicates("index").head(MOST_LISTED).to_dict("records")
        ],
    )
