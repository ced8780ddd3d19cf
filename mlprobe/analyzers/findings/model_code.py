"""What the model's own code could do without: a loop over small tensors, or a frozen part."""

from collections.abc import Callable, Iterator
from math import prod

from mlprobe.analyzers.costs.arithmetic import is_arithmetic
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, Finding
from mlprobe.analyzers.findings.operators import inside, is_in_model, shape_at, shapes
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import brief, percent

# Generous bounds on one call of an operator: to start it, for each number, and for each product.
_START_S, _NUMBER_S, _PRODUCT_S = 20e-6, 5e-9, 0.2e-9
# A line is in a loop if it takes as long, in each pass, as this many calls would.
_MANY_CALLS = 20
_INDEXING = ("getitem", "setitem", "item")
_MATRIX_PRODUCTS = ("linear", "matmul", "addmm", "mm", "bmm")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# A loop that picks its items out one by one spends this part of its time on that, or more.
_PICKING = 0.2

_Function = tuple[str, str]  # its file and its name


def _function(frame: Frame) -> _Function:
    return frame.file, frame.function


def _users_function(cost: Cost) -> _Function | None:
    return _function(cost.line) if cost.line else None


def _is_forward(cost: Cost) -> bool:
    return is_in_model(cost) and cost.own.stack.section is Section.FORWARD


def _longest_call_s(cost: Cost) -> float | None:
    """By its shapes. `None` if they were not read, or do not bound the work."""
    operator, operands = inside(cost).operator, shapes(cost)
    if not operands:
        return None
    if operator in (*_MATRIX_PRODUCTS, *_RECURRENT):
        rows = shape_at(cost, 0)[:-1]
        starts = max(rows, default=1) if operator in _RECURRENT else 1
        return _START_S * starts + _PRODUCT_S * prod(rows) * sum(map(prod, operands[1:]))
    if is_arithmetic(inside(cost)):
        return None
    return _START_S + _NUMBER_S * max(map(prod, operands))


def _is_in_a_loop(function: Costs, pass_s: float) -> bool:
    """Samples do not count calls. But a line that takes far longer than one call could is called
    many times."""

    def path(cost: Cost) -> object:
        return cost.own.stack.frames, inside(cost).module, inside(cost).operator

    shares = function.by(path)

    def is_called_often(cost: Cost) -> bool:
        longest_s = _longest_call_s(cost)
        return longest_s is not None and shares[path(cost)] * pass_s >= _MANY_CALLS * longest_s

    # An operator such as `repeat` makes a large tensor of a small one, so a few prove nothing.
    return 3 * function.where(is_called_often).share > 2 * function.where(shapes).share


def _line_of_the_loop(found: Costs) -> Frame | None:
    """In the innermost function of the user's that most of this time is under."""
    under: dict[tuple[_Function, ...], float] = {}
    for cost, share in found:
        callers = tuple(_function(frame) for frame in cost.own.stack.frames if frame.users)
        for depth in range(1, len(callers) + 1):
            under[callers[:depth]] = under.get(callers[:depth], 0) + share
    most = [callers for callers, share in under.items() if 3 * share >= 2 * found.share]
    if not most:
        return found.line
    *_, function = max(most, key=len)
    return found.largest(
        lambda cost: next(
            (frame for frame in reversed(cost.own.stack.frames) if _function(frame) == function),
            None,
        )
    )


def _loops(
    unclaimed: Costs, evidence: Evidence, fits: Callable[[Costs], bool]
) -> Iterator[Finding]:
    steps, forward = evidence.run.steps, unclaimed.where(_is_forward)
    if evidence.job.on_gpu or not steps or not steps.count:
        return
    pass_s = evidence.run.window.length_s / steps.count / (steps.passes_per_step or 1)
    # Without gradients, the loop may be one of acting or decoding, around the whole model.
    with_gradients = forward.where(lambda cost: inside(cost).grad is not False)
    looped = forward.times(0)
    for name in with_gradients.by(_users_function):
        function = with_gradients.where(lambda cost, name=name: _users_function(cost) == name)  # type: ignore[misc]
        if _is_in_a_loop(function, pass_s):
            looped += function
    if 2 * looped.share < LARGE or not fits(looped):
        return
    # Each of those calls is made again, one by one, in the backward pass.
    backward = unclaimed.where(lambda cost: inside(cost).backward)
    found = looped + backward.times(looped.share / evidence.sections[Section.FORWARD])
    if found.share < LARGE or not (line := _line_of_the_loop(looped)):
        return
    yield Finding(
        found,
        f"A Python loop in or around `{line.function}` calls small operators one by one, most of"
        f" all at {line.place}. That takes {brief(looped.share * pass_s)} in each forward pass, and"
        f" about {percent(found.share)} of training with its backward pass.",
        [evidence.advise("vectorize", 0.8 * found.share, line)],
        place=line.place,
    )


def _picks_items(looped: Costs) -> bool:
    picking = looped.where(
        lambda cost: inside(cost).operator in _INDEXING or () in inside(cost).shapes[:1]
    )
    return picking.share >= _PICKING * looped.share


def loop_over_items(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """A compiler unrolls such a loop, or gives up at each value that is read."""
    return _loops(unclaimed, evidence, _picks_items)


def loop_in_model(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    return _loops(unclaimed, evidence, bool)


def _part(cost: Cost) -> tuple[str, str] | None:
    """A model's class, and its child that this is in. DDP's own `module` is no part."""
    model, module = inside(cost).model, (inside(cost).module or "").removeprefix("module.")
    return (model, module.partition(".")[0]) if model else None


def frozen_model(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """A target network or a policy that acts has the class of one that is trained."""
    trained = evidence.costs.where(lambda cost: inside(cost).backward or inside(cost).training)
    if evidence.job.on_gpu or not trained:
        return
    parts = trained.by(_part)
    models = {model for model, _ in parts}
    shared = {frame for cost, _ in trained for frame in cost.own.stack.frames}
    stepping = evidence.costs.where(lambda cost: inside(cost).backward).by(_users_function)

    def call_of(cost: Cost) -> Frame | None:
        return next((f for f in cost.own.stack.frames if f.users and f not in shared), None)

    def is_in_step(cost: Cost) -> bool:
        """One that runs first in a step looks like an evaluation after the step before."""
        if cost.own.stack.section is not Section.EVALUATION:
            return _is_forward(cost)
        call = call_of(cost)
        return inside(cost).model not in models and bool(call and _function(call) in stepping)

    in_eval_mode = unclaimed.where(lambda cost: inside(cost).training is False and _part(cost))
    found = in_eval_mode.where(lambda cost: _part(cost) not in parts and is_in_step(cost))
    if found.share < 2 * LARGE:
        return
    line = found.largest(call_of)
    model, child = found.largest(_part) or ("", "")
    name = f"`{child}` in `{model}`" if model in models else f"`{model}`"
    yield Finding(
        found,
        f"{name} is in eval mode and gets no gradients, but runs in every step. That takes"
        f" {percent(found.share)} of training.",
        [evidence.advise("keep_outputs", 0.9 * found.share, line)],
        place=line.place if line else None,
    )
