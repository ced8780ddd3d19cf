"""Finds the user's own evaluation: code that looks like it, and that no backward pass follows.

Training and evaluation share their helpers, and a policy's `evaluate_actions` is training. So what
decides is when the code runs. Evaluation runs in stretches of its own, between the steps.
"""

import re
from collections import defaultdict
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Series
from mlprobe.analyzers.platforms.rules import Period, Tag
from mlprobe.analyzers.reduce.sections import TRAINING, first_of
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.vocabulary import Section

_NAMED = re.compile(r"(run_|do_)?(eval|validat|val_|valid_)\w*|\w+_eval(uat\w+)?|test(_\w+)?")
# A stretch without a backward pass is no part of a step if it is this many times the usual one.
# Chance alone puts most samples of a step's own code in stretches of under 2.5 times.
_LONG_STRETCH = 4


def with_evaluation(
    stacks: dict[int, Stack], order: NDArray[np.int64], spans_s: Series, stalled: NDArray[np.bool_]
) -> dict[int, Stack]:
    """For each of a thread's samples in turn, `order` holds the place of its stack in `stacks`,
    `spans_s` the time that it stands for, and `stalled` what `without_passes` says of it."""
    listed = list(stacks.values())
    if not may_evaluate(listed):
        return stacks
    trains = np.array([stack.section in TRAINING for stack in listed], bool)
    training = {frame for stack in listed if stack.section in TRAINING for frame in stack.frames}
    suspects: defaultdict[Hashable, list[int]] = defaultdict(list)
    for place, suspect in enumerate(_suspects(listed, training)):
        if suspect:
            suspects[suspect].append(place)
    aside = _between_steps(trains[order], spans_s) | stalled if suspects and trains.any() else None

    evaluating: set[int] = set()
    only_predicts = np.array([_only_predicts(stack) for stack in listed], bool)[order]
    for suspect, places in suspects.items():
        its_s = spans_s * np.isin(order, places)
        # Where epochs are not much longer than the gaps between samples, their order says little.
        if not isinstance(suspect, Frame) and 3 * (its_s @ only_predicts) > its_s.sum():
            is_evaluation = True
        elif aside is not None:
            is_evaluation = 2 * (its_s @ aside) > its_s.sum()
        else:
            is_evaluation = _trains_elsewhere(listed, set(places)) or _comes_in_bursts(
                its_s, spans_s
            )
        if is_evaluation:
            evaluating.update(places)
    return {
        serial: stack._replace(section=first_of(stack.section, Section.EVALUATION))
        if place in evaluating
        else stack
        for place, (serial, stack) in enumerate(stacks.items())
    }


def without_passes(
    looks_us: NDArray[np.int64], passes: NDArray[np.int64], times_us: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """For each time, whether the count of backward passes stood still around it for unusually
    long. That shows a stretch which has too few samples to stand out among them."""
    rose = np.diff(np.maximum.accumulate(passes), prepend=passes[:1]) > 0
    rises_us, begun = looks_us[rose], np.diff(passes[rose])
    if not len(begun):
        return np.zeros(len(times_us), bool)
    gaps_us = np.diff(rises_us)
    is_long = gaps_us >= _LONG_STRETCH * begun * np.median(gaps_us / begun)
    return np.concatenate([[False], is_long, [False]])[np.searchsorted(rises_us, times_us)]


def may_evaluate(stacks: list[Stack]) -> bool:
    """A quick first look, since a thread can have thousands of stacks and no suspect."""
    paths = {id(stack.frames): stack.frames for stack in stacks}.values()
    functions = {frame.function for frames in paths for frame in frames if frame.users}
    return any(map(is_named_evaluation, functions)) or any(map(_is_testing, stacks))


def _suspects(stacks: list[Stack], training: set[Frame]) -> list[Hashable | None]:
    """For each stack, the user's function or line around it that looks like evaluation."""
    functions_that_train = {(frame.file, frame.function) for frame in training}
    callers = [next((f for f in s.frames if f.users and f not in training), None) for s in stacks]
    # A line looks like it if it runs a model that is set to evaluate. One that also plays in an
    # environment is collecting its data.
    lines = {line for line, stack in zip(callers, stacks, strict=True) if _is_testing(stack)}
    lines -= {
        line for line, stack in zip(callers, stacks, strict=True) if Tag.SIMULATES in stack.tags
    }
    suspects: list[Hashable | None] = []
    for line, stack in zip(callers, stacks, strict=True):
        named = (
            (frame.file, frame.function)
            for frame in stack.frames
            if frame.users and is_named_evaluation(frame.function)
        )
        function = next((one for one in named if one not in functions_that_train), None)
        suspects.append(function or (line if line in lines else None))
    return suspects


def is_named_evaluation(function: str) -> bool:
    return bool(_NAMED.fullmatch(function.rpartition(".")[2].lower()))


def _is_testing(stack: Stack) -> bool:
    """The module's own flag says so. Where that was not read, `torch.no_grad` may have a frame."""
    if stack.inside and stack.inside.training is not None:
        return not stack.inside.training
    return Tag.WITHOUT_GRADIENTS in stack.tags and stack.section is Section.FORWARD


def _only_predicts(stack: Stack) -> bool:
    return bool(stack.inside and stack.inside.training is False and stack.inside.grad is False)


def _between_steps(trains: NDArray[np.bool_], spans_s: Series) -> NDArray[np.bool_]:
    """For each sample, whether it lies in an unusually long stretch without a backward pass."""
    stretch_of = np.cumsum(trains)
    lengths = np.bincount(stretch_of, spans_s * ~trains)
    usual = np.median(lengths[lengths > 0]) if lengths.any() else 0
    return ~trains & (lengths[stretch_of] >= _LONG_STRETCH * usual)


def _trains_elsewhere(stacks: list[Stack], suspected: set[int]) -> bool:
    """Where a step is one compiled call, no backward pass shows. Then the name has to do, unless
    the suspect is all the work there is, as a search's fitness function is."""
    rest = (stack for place, stack in enumerate(stacks) if place not in suspected)
    return any(stack.period is Period.STEP for stack in rest)


def _comes_in_bursts(its_s: Series, spans_s: Series) -> bool:
    """With no framework at all, whether it takes the lesser part of the time, and takes it in
    stretches twice as long as chance would give a part of every step."""
    part = its_s.sum() / spans_s.sum()
    stretches = np.count_nonzero(np.diff(its_s > 0, prepend=False) & (its_s > 0))
    by_chance_s = np.median(spans_s) / max(1 - part, 1e-9)
    return bool(part < 0.5 and its_s.sum() >= 2 * by_chance_s * stretches)
