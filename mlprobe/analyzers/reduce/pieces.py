"""Adds up what the pieces of a recording showed of a process."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.reduce.model import Code, Kernel, ThreadGroup
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import Section


@dataclass(frozen=True)
class Seen:
    kernel: Kernel
    code: Code
    jvm: dict[Group, ThreadGroup]


def added(one: Any, other: Any) -> Any:
    """Everything in a `Seen` is a total, a list or a table of rows, or holds those."""
    if is_dataclass(one):
        names = (field.name for field in fields(one))
        return type(one)(*(added(getattr(one, name), getattr(other, name)) for name in names))  # type: ignore[misc]
    if type(one) is dict:
        return one | other | {key: added(one[key], other[key]) for key in one.keys() & other.keys()}
    if isinstance(one, pd.DataFrame):
        return pd.concat([one, other], ignore_index=True)
    if isinstance(one, Stack):
        # A piece that lies wholly within an evaluation cannot tell that it is one.
        return other if other.section is Section.EVALUATION else one
    return one + other


def thinned(seen: Seen, step_s: float) -> Seen:
    """With about one stack sample for each `step_s`, as if the rate had been that low.

    The labels have already had them all. These are for naming lines.
    """
    samples = seen.code.samples
    if samples.span_s.sum() >= step_s * len(samples):
        return seen
    steps = np.diff(np.round(samples.span_s.cumsum().to_numpy() / step_s), prepend=0)
    kept = steps > 0
    kept[int(samples.start_s.argmax())] = True  # a hang is told by its last stack
    samples = samples.assign(span_s=steps * step_s)[kept]
    stacks = {serial: seen.code.stacks[serial] for serial in samples["stack"].unique().tolist()}
    return replace(seen, code=replace(seen.code, samples=samples, stacks=stacks))
