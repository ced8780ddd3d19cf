"""Adds up what the pieces of a recording showed of a process."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.stacks import UNSEEN

_MOST_LULLS = 30


def blank(process: Process) -> Process:
    """A copy, for one piece to fill in."""
    return replace(
        process,
        series={},
        labels={},
        phases={},
        hints=Counter(),
        jvm={},
        lulls=[],
        lull_time=Counter(),
    )


def thin(part: Process, step_s: float) -> None:
    """Keep about one stack sample for each `step_s`, as if the rate had been that low.

    The ledger has already had them all. These are for naming lines.
    """
    samples = part.samples
    if samples.span_s.sum() >= step_s * len(samples):
        return
    steps = np.diff(np.round(samples.span_s.cumsum().to_numpy() / step_s), prepend=0)
    kept = steps > 0
    kept[int(samples.start_s.argmax())] = True  # a hang is told by its last stack
    samples = samples.assign(span_s=steps * step_s)[kept]
    codes, used = pd.factorize(samples["stack"])
    part.samples, part.stacks = samples.assign(stack=codes), [part.stacks[code] for code in used]


def absorb(process: Process, part: Process) -> None:
    process.hints += part.hints
    process.lull_time += part.lull_time
    lulls = sorted(process.lulls + part.lulls, key=lambda lull: lull.start_s - lull.end_s)
    process.lulls = lulls[:_MOST_LULLS]
    if process.brief:  # this is its first piece
        process.series |= part.series
        for name in (
            *("states", "labels", "phases", "samples", "stacks", "jvm"),
            *("helper_serialization", "busiest_helper"),
        ):
            setattr(process, name, getattr(part, name))
        return

    _add_jvm(process, part)
    earlier_s, its_s = process.series["others_cpu"].sum(), part.series["others_cpu"].sum()
    process.helper_serialization += float(ratio(its_s, earlier_s + its_s)) * (
        part.helper_serialization - process.helper_serialization
    )
    process.busiest_helper = part.busiest_helper or process.busiest_helper
    process.states = process.states + part.states
    for name in ("series", "labels", "phases"):
        _add(getattr(process, name), getattr(part, name))

    known = {id(stack): code for code, stack in enumerate(process.stacks)}
    process.stacks = process.stacks + [stack for stack in part.stacks if id(stack) not in known]
    codes = np.array([known.setdefault(id(stack), len(known)) for stack in part.stacks], int)
    its_samples = part.samples.assign(stack=codes[part.samples["stack"]])
    process.samples = pd.concat([process.samples, its_samples], ignore_index=True)


def _add(totals: dict[Any, Series], more: dict[Any, Series]) -> None:
    for key, series in more.items():
        totals[key] = totals.get(key, 0) + series


def _add_jvm(process: Process, part: Process) -> None:
    its_part = ratio(part.alive, process.alive + part.alive)
    for name, group in part.jvm.items():
        if (total := process.jvm.setdefault(name, group)) is not group:
            total.run, total.queue = total.run + group.run, total.queue + group.queue
            total.disk = total.disk + group.disk
            total.mix = {
                label: total.mix.get(label, 0) * (1 - its_part) + group.mix.get(label, 0) * its_part
                for label in {**total.mix, **group.mix, UNSEEN: None}
            }
