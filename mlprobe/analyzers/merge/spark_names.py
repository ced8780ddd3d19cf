"""Spark's stages by the user's own calls."""

from collections import Counter

import numpy as np
import pandas as pd

from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.tasks import STAGE
from mlprobe.importers.spark_calls import Call

# Spark logs twenty frames, which from beneath an optimizer do not reach its estimator.
_LOSS = "RDDLossFunction.calculate"


def stage_calls(run: Run) -> pd.DataFrame:
    """For each stage: its `action`, the user's `place` for it, and both as its `name`."""
    stages = run.all_tasks.groupby(STAGE).agg(
        action=("action", "first"),
        place=("place", "first"),
        start_s=("start_s", "min"),
        end_s=("end_s", "max"),
    )
    told = stages[["action", "place"]].astype(object).fillna("")
    in_order = told.action[stages.start_s.sort_values().index]
    latest_fit = in_order.where(in_order.str.endswith(".fit")).ffill().reindex(told.index)
    told["action"] = told.action.mask((told.action == _LOSS) & latest_fit.notna(), latest_fit)
    calls = [Call(*row) for row in told.itertuples(index=False)]
    scripts = [p for p in run.processes if Tag.SPARK_DRIVER in p.code.hints and not p.jvm]
    # Of several scripts, it cannot be told which one started a stage.
    if len(scripts) == 1:
        calls = list(map(_better, calls, _script_calls(scripts[0], stages)))
    named = [(*call, " at ".join(filter(None, call)) or None) for call in calls]
    return pd.DataFrame(named, stages.index, ["action", "place", "name"], dtype=object)


def _better(told: Call, seen: Call | None) -> Call:
    """The JVM knows which estimator runs. Only for a few calls does it know the script's line."""
    if not seen or ".py:" in told.place:
        return told
    return Call(told.action if "." in told.action else seen.action, seen.place)


def _script_calls(script: Process, stages: pd.DataFrame) -> list[Call | None]:
    """The call in which the script waited for each stage."""
    samples = script.code.samples.sort_values("start_s")
    by_stack = {serial: _call_into_spark(stack) for serial, stack in script.code.stacks.items()}
    seen = [by_stack[serial] for serial in samples["stack"]]
    starts_s = samples.start_s.to_numpy()
    ends_s = starts_s + samples.span_s.to_numpy()
    firsts = np.searchsorted(np.maximum.accumulate(ends_s), stages.start_s)
    lasts = np.searchsorted(starts_s, stages.end_s)
    calls = []
    for start_s, end_s, first, last in zip(
        stages.start_s, stages.end_s, firsts, lasts, strict=True
    ):
        seconds: Counter[Call | None] = Counter({None: 0})
        for n in range(first, last):
            seconds[seen[n]] += min(ends_s[n], end_s) - max(starts_s[n], start_s)
        calls.append(seconds.most_common(1)[0][0])
    return calls


def _call_into_spark(stack: Stack) -> Call | None:
    users = [depth for depth, frame in enumerate(stack.frames) if frame.users]
    if not users:
        return None
    called = (frame for frame in stack.frames[users[-1] :] if frame.package == "pyspark")
    names = (frame.function.rpartition(".")[2] for frame in called)
    public = (name for name in names if name[:1].isalpha() and name not in ("wrapper", "wrapped"))
    action = next(public, None)
    return Call(action, stack.frames[users[-1]].place) if action else None
