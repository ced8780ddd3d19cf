"""What the model's own code could do without: a frozen part, copies, or arithmetic that is not
needed."""

from collections.abc import Iterator
from math import prod

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, Finding
from mlprobe.analyzers.findings.operators import (
    child_of_model,
    inside,
    is_forward,
    is_in_model,
    outermost_apart,
    shape_at,
    shapes,
    written,
)
from mlprobe.analyzers.reduce.inside import Shape
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import percent

_LOSSES = ("cross_entropy_loss", "nll_loss_nd")
# With fewer, the logits are cheap, and other tensors may have their shape.
_MANY_CLASSES = 1000
_REPEATING = ("repeat", "repeat_interleave", "tile")
_COPYING = (*_REPEATING, "cat", "stack", "contiguous", "clone")
_ADDING_UP_COPIES = ("RepeatBackward0", "ExpandBackward0")
# A filter of this width has so many more products than its rows do that they outweigh the passes.
_WIDE_FILTER = 7


def _users_function(frame: Frame | None) -> tuple[str, str] | None:
    return (frame.file, frame.function) if frame else None


def ignored_labels(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """The last layer and the loss work on a row for each label, whether or not it counts."""
    shares = [s for s in evidence.job.values("labels", "ignored_share") if isinstance(s, float)]
    losses = evidence.costs.where(lambda cost: inside(cost).operator in _LOSSES)
    logits = losses.largest(lambda cost: shape_at(cost, 0) or None)
    if evidence.job.on_gpu or not shares or not logits or len(logits) != 2:
        return
    if (classes := logits[1]) < _MANY_CLASSES:
        return

    def makes_logits(cost: Cost) -> bool:
        is_layer = inside(cost).operator == "linear" and shape_at(cost, 1)[:1] == (classes,)
        return is_layer or any(_has_logits(shape, logits) for shape in shapes(cost))

    on_logits = unclaimed.where(lambda cost: is_in_model(cost) and makes_logits(cost))
    found = on_logits.times(min(shares))
    if found.share < LARGE:
        return
    line = on_logits.where(lambda cost: inside(cost).operator == "linear").line or losses.line
    yield Finding(
        found,
        f"The loss ignores {percent(min(shares))} of the labels, but {classes:,} logits are"
        f" computed for each. Those that are ignored take {percent(found.share)} of training.",
        [evidence.advise("select_labelled", found.share, line)],
        place=line.place if line else None,
    )


def _has_logits(shape: Shape, logits: Shape) -> bool:
    """A language model drops the last position of each sequence before its loss."""
    return shape[-1:] == logits[1:] and logits[0] <= prod(shape[:-1]) < 2 * logits[0]


def _wide_filter(cost: Cost) -> Shape | None:
    """The weight of a convolution that slides one window over each channel. A layer's weight
    was learnt once, even if it is frozen now."""
    if (inside(cost).module_class or "").startswith("Conv"):
        return None
    weight = shape_at(cost, 1)
    is_window = weight[1:2] == (1,) and min(weight[2:], default=0) >= _WIDE_FILTER
    return weight if inside(cost).operator in ("conv2d", "conv3d") and is_window else None


def fixed_filter(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    filtering = unclaimed.where(_wide_filter)
    if evidence.job.on_gpu or not (weight := filtering.largest(_wide_filter)):
        return
    filtering = filtering.where(lambda cost: _wide_filter(cost) == weight)
    given = filtering.by(lambda cost: shape_at(cost, 0))

    def is_its_backward(cost: Cost) -> bool:
        return inside(cost).operator == "ConvolutionBackward0" and shape_at(cost, 1) in given

    backward = unclaimed.where(lambda cost: is_its_backward(cost) and not shape_at(cost, 2))
    is_learnt = evidence.costs.where(lambda cost: inside(cost).backward and weight in shapes(cost))
    found, window, line = filtering + backward, weight[2:], filtering.line
    if is_learnt or not backward or found.share < LARGE or not line:
        return
    # Each pass also reads and writes the whole tensor, so it gains less than its products suggest.
    saved = 0.9 * found.share * (1 - sum(window) / prod(window))
    yield Finding(
        found,
        f"A filter of {written(window)} that is not learnt slides over each channel at"
        f" {line.place}. With its backward pass, that takes {percent(found.share)} of training.",
        [evidence.advise("separate_filter", saved, line)],
        place=line.place,
    )


def repeated_tensors(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """A function that repeats a tensor mostly goes on to join or reshape the copies."""
    copying = unclaimed.where(lambda cost: is_forward(cost) and inside(cost).operator in _COPYING)
    repeating = copying.where(lambda cost: inside(cost).operator in _REPEATING)
    if evidence.job.on_gpu or not (line := repeating.line):
        return
    found = copying.where(lambda cost: _users_function(cost.line) == _users_function(line))
    found += unclaimed.where(lambda cost: inside(cost).operator in _ADDING_UP_COPIES)
    if found.share < LARGE or 3 * copying.share < found.share:
        return
    yield Finding(
        found,
        f"`{line.function}` repeats a tensor at {line.place}. The copies and their gradients take"
        f" {percent(found.share)} of training.",
        [evidence.advise("broadcast_instead", found.share, line)],
        place=line.place,
    )


def _part(cost: Cost) -> tuple[str, str] | None:
    model = inside(cost).model
    return (model, child_of_model(cost)) if model else None


def frozen_model(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """A target network or a policy that acts has the class of one that is trained."""
    trained = evidence.costs.where(lambda cost: inside(cost).backward or inside(cost).training)
    if evidence.job.on_gpu or not trained:
        return
    parts = trained.by(_part)
    models = {model for model, _ in parts}
    shared = {frame for cost, _ in trained for frame in cost.own.stack.frames}
    stepping = evidence.costs.where(lambda cost: inside(cost).backward).by(
        lambda cost: _users_function(cost.line)
    )

    def is_in_step(cost: Cost) -> bool:
        """One that runs first in a step looks like an evaluation after the step before."""
        if cost.own.stack.section is not Section.EVALUATION:
            return is_forward(cost)
        call = outermost_apart(cost, shared)
        return inside(cost).model not in models and _users_function(call) in stepping

    in_eval_mode = unclaimed.where(lambda cost: inside(cost).training is False and _part(cost))
    found = in_eval_mode.where(lambda cost: _part(cost) not in parts and is_in_step(cost))
    if found.share < 2 * LARGE:
        return
    line = found.largest(lambda cost: outermost_apart(cost, shared))
    model, child = found.largest(_part) or ("", "")
    name = f"`{child}` in `{model}`" if model in models else f"`{model}`"
    yield Finding(
        found,
        f"{name} is in eval mode and gets no gradients, but runs in every step. That takes"
        f" {percent(found.share)} of training.",
        [evidence.advise("keep_outputs", 0.9 * found.share, line)],
        place=line.place if line else None,
    )
