"""Gradients that are computed for nothing, or twice."""

from collections.abc import Iterator

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import NOTICEABLE, Finding
from mlprobe.analyzers.findings.operators import child_of_model, inside, shape_at
from mlprobe.units import percent

# By operator, the place among its shapes of the weight's gradient.
_WEIGHT_AT = {"AddmmBackward0": 3, "MmBackward0": 2, "ConvolutionBackward0": 2}


def unused_gradients(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    still = frozenset.intersection(*(node.contents.still_modules for node in evidence.run.nodes))
    if evidence.job.on_gpu or not still:
        return

    def is_for_still_weight(cost: Cost) -> bool:
        place = _WEIGHT_AT.get(inside(cost).operator or "")
        is_still = (inside(cost).model, inside(cost).module) in still
        return is_still and place is not None and bool(shape_at(cost, place))

    # The other half is for the layer's input, which an earlier layer that is trained would need.
    found = unclaimed.where(is_for_still_weight).times(0.5)
    if found.share < NOTICEABLE:
        return
    name = found.largest(lambda cost: child_of_model(cost) or None)
    yield Finding(
        found,
        f"Gradients are computed for weights that never change, most of all in `{name}`. That takes"
        f" at least {percent(found.share)} of training.",
        [evidence.advise("freeze_weights", found.share, name=name)],
    )


def repeated_backward(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """One backward pass keeps its graph, and another goes through the same modules."""
    backward = unclaimed.where(lambda cost: inside(cost).backward and cost.line)
    keeping = backward.where(lambda cost: cost.line and "retain_graph=True" in cost.line.source)
    if evidence.job.on_gpu or not (line := keeping.line) or ".backward(" not in line.source:
        return
    first = backward.where(lambda cost: cost.line == line)

    def module(cost: Cost) -> tuple[str | None, str | None] | None:
        return (inside(cost).model, inside(cost).module) if inside(cost).module else None

    others = backward - first
    twice = first.by(module) & others.by(module)
    found = first.where(lambda cost: module(cost) in twice).at_most(
        others.where(lambda cost: module(cost) in twice).share
    )
    if found.share < NOTICEABLE or not others.line:
        return
    yield Finding(
        found,
        f"The backward passes at {line.place} and {others.line.place} go through the same modules"
        f" of one graph. Doing that twice takes {percent(found.share)} of training.",
        [evidence.advise("one_backward", found.share, line)],
        place=line.place,
    )
