"""Python loops that make many turns within one step."""

import re
from collections.abc import Iterator
from math import prod

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, Advice, Finding
from mlprobe.analyzers.findings.operators import (
    TINY_ELEMENTS,
    inside,
    is_forward,
    shape_at,
    small_part,
)
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.reduce.inner_loops import Loop
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import percent

# Fewer turns are mostly those over a model's heads, scales or tasks.
_MANY_TURNS = 10
# These are called for each part that is picked, however large the tensor is.
_INDEXING = ("getitem", "setitem", "item", "CopySlices", "SelectBackward0", "SliceBackward0")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell")
_ONCE_IN_A_STEP = (Section.BACKWARD, Section.OPTIMIZER)


def _is_in(loop: Loop, stack: Stack) -> bool:
    return any(frame.users and loop.holds(frame) for frame in stack.frames)


def _long_loops(costs: Costs, evidence: Evidence) -> list[tuple[Loop, Costs]]:
    """Each with its part of these costs, the largest part first. One that takes steps is the
    training loop, or lies around that."""
    stepping = evidence.costs.where(lambda cost: cost.own.stack.section in _ONCE_IN_A_STEP)
    if not costs or not stepping:
        return []
    parts = [
        (loop, costs.where(lambda cost, loop=loop: _is_in(loop, cost.end.stack)))  # type: ignore[misc]
        for loop, turns in evidence.loop_turns.items()
        if turns >= _MANY_TURNS and not any(_is_in(loop, cost.own.stack) for cost, _ in stepping)
    ]
    return sorted(parts, key=lambda part: (-part[1].share, part[0].line))


def has_long_loop(costs: Costs, evidence: Evidence) -> bool:
    return any(part for _, part in _long_loops(costs, evidence))


def around_most(found: Costs, evidence: Evidence) -> tuple[Loop, int] | None:
    """The outermost such loop that most of this time is in, and its turns."""
    for loop, part in _long_loops(found, evidence)[:1]:
        if 2 * part.share > found.share:
            return loop, evidence.loop_turns[loop]
    return None


def _small_part(costs: Costs) -> float:
    """By their first operands, since a layer's weights are large however few rows it is given."""

    def is_small(cost: Cost) -> bool:
        return inside(cost).operator in _INDEXING or prod(shape_at(cost, 0)) <= TINY_ELEMENTS

    return small_part(costs, is_small)


def _runs_the_model(cost: Cost) -> bool:
    """A loss may call no module."""
    section = cost.own.stack.section
    if section is Section.OTHER:
        return bool(inside(cost).grad)
    return is_forward(cost) or (section is Section.EVALUATION and inside(cost).grad is not None)


def _has_gradients(cost: Cost) -> bool:
    return inside(cost).grad is not False and cost.own.stack.section is not Section.EVALUATION


def _goes_through_layers(loop: Loop, turns: int, looped: Costs) -> bool:
    """It calls modules, and their names count up with its turns."""

    def calls_a_module(cost: Cost) -> bool:
        frames = cost.own.stack.frames
        depth = next(depth for depth, frame in enumerate(frames) if loop.holds(frame))
        return any(frame.module == "torch.nn.modules.module" for frame in frames[depth:])

    names = looped.where(calls_a_module).by(lambda cost: inside(cost).module)
    numbers = [int(number) for name in names for number in re.findall(r"\d+", name)]
    return len(names) > 1 and 2 * max(numbers, default=0) >= turns


def _remedy_for(loop: Loop, looped: Costs) -> str | None:
    """A recurrence has no form without its loop, unless PyTorch has a layer for it."""
    is_trained = 2 * looped.where(_has_gradients).share > looped.share
    if not loop.recurs:
        return "vectorize" if is_trained else "call_in_batches"
    is_built_in = looped.largest(lambda cost: inside(cost).operator) in _RECURRENT
    return "whole_sequences" if is_trained and is_built_in else None


def loop_in_model(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if evidence.job.on_gpu:
        return
    forward = unclaimed.where(_runs_the_model)
    trained = forward.where(_has_gradients)
    small_share = trained.share * _small_part(trained)
    backward = unclaimed.where(lambda cost: inside(cost).backward)
    for loop, looped in _long_loops(forward, evidence):
        turns, remedy = evidence.loop_turns[loop], _remedy_for(loop, looped)
        if not remedy or 3 * _small_part(looped) < 2 or _goes_through_layers(loop, turns, looped):
            continue
        # Each of those calls is made again, one by one, in the backward pass.
        part = min(float(ratio(looped.where(_has_gradients).share, small_share)), 1)
        found = looped + backward.times(part * _small_part(backward))
        if found.share >= LARGE:
            advice = evidence.advise(remedy, 0.8 * found.share, loop.frame)
            yield _finding(loop, turns, found, advice)
        return


def loop_over_rows(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """With no framework, any loop may be the training. But one whose own lines do all of its work,
    and show that no turn needs the last, is not."""
    for loop, turns in evidence.loop_turns.items():
        if loop.recurs or turns < _MANY_TURNS:
            continue
        found = unclaimed.where(lambda cost, loop=loop: _is_on_its_lines(loop, cost))  # type: ignore[misc]
        in_numpy = found.where(lambda cost: (inside(cost).operator or "").startswith("numpy."))
        if found.share >= 2 * LARGE and 3 * _small_part(in_numpy) >= 2:
            advice = evidence.advise("whole_arrays", 0.9 * found.share, loop.frame)
            yield _finding(loop, turns, found, advice)
            return


def _is_on_its_lines(loop: Loop, cost: Cost) -> bool:
    frames = cost.own.stack.frames
    return cost.via is Via.OWN and bool(frames) and loop.holds(frames[-1])


def _finding(loop: Loop, turns: int, found: Costs, advice: Advice | None) -> Finding:
    message = (
        f"The loop at {loop.frame.place} makes {turns:,} turns or more, with small operators in"
        f" each. They take about {percent(found.share)} of training."
    )
    return Finding(found, message, [advice], place=loop.frame.place)
