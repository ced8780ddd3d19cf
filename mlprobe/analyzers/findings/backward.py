"""Backward operators that cost far more than their forward calls, and the lines that make them."""

import ast
from collections.abc import Callable, Iterator
from math import prod

from mlprobe.analyzers.costs.arithmetic import is_arithmetic
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE, Advice, Finding
from mlprobe.analyzers.findings.operators import inside, shape_at, shapes, written
from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.platforms.source_line import statement_in
from mlprobe.analyzers.reduce.inside import Shape
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import percent

_SLICES = ("SelectBackward0", "SliceBackward0")
# A gradient is mostly zeros if it is this many times as large as the part that was used.
_MOSTLY_ZEROS = 8


def _is_mostly_zeros(cost: Cost) -> bool:
    used, whole = shape_at(cost, 0), shape_at(cost, 1)
    return bool(whole) and prod(whole) >= _MOSTLY_ZEROS * prod(used)


def is_slice_of_little(cost: Cost) -> bool:
    return inside(cost).operator in _SLICES and _is_mostly_zeros(cost)


def slices_by_a_variable(evidence: Evidence) -> bool:
    """As in `x[:, t]`, on a line of the forward pass."""
    return any(_only_subscript(line, _loop_axis) for line in _forward_lines(evidence))


def dense_embedding(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """The gradient is filled, added up and applied, each time for the whole table."""
    filling = unclaimed.where(
        lambda cost: inside(cost).operator == "EmbeddingBackward0" and _is_mostly_zeros(cost)
    )
    if evidence.job.on_gpu or not (table := filling.largest(lambda cost: shape_at(cost, 1))):
        return
    # A table that is also the output layer's weight gets a dense gradient from there.
    products = evidence.costs.where(lambda cost: is_arithmetic(inside(cost)))
    if products.where(lambda cost: table in shapes(cost) or table[::-1] in shapes(cost)):
        return
    found = unclaimed.where(lambda cost: table in shapes(cost) and not _looks_up(cost))
    if found.share < NOTICEABLE:
        return
    used = prod(filling.largest(lambda cost: shape_at(cost, 0)[:-1]) or ())
    module = filling.largest(lambda cost: inside(cost).module or None)
    name = f" `{module}`" if module else ""
    # A penalty on all weights makes the gradient dense, whatever the embedding is told.
    if other := found.largest(_other_backward):
        yield Finding(
            found,
            f"A pass uses at most {used:,} of the {table[0]:,} rows of the embedding{name}, but the"
            f" loss depends on all of them, through `{other}`. That takes {percent(found.share)} of"
            " training.",
            [evidence.advise("penalize_used_rows", found.share * (1 - used / table[0]), name=name)],
        )
        return
    yield Finding(
        found,
        f"A pass uses at most {used:,} of the {table[0]:,} rows of the embedding{name}. Making and"
        f" applying a gradient for all of them takes {percent(found.share)} of training.",
        [
            evidence.advise(remedy, found.share * (1 - used / table[0]), name=name)
            for remedy in ("sparse_embedding", "sparse_optimizer")
        ],
    )


def _other_backward(cost: Cost) -> str | None:
    name = _built_in_backward(cost)
    return None if name == "EmbeddingBackward0" else name


def _looks_up(cost: Cost) -> bool:
    return inside(cost).operator == "embedding"


def slow_backward(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if evidence.job.on_gpu:
        return
    for operator, share in unclaimed.by(_built_in_backward).most_common():
        if share < NOTICEABLE:
            return
        if finding := _explained(operator, unclaimed, evidence):
            yield finding


def _built_in_backward(cost: Cost) -> str | None:
    """The names of PyTorch's own end in a number. Another may hold a whole compiled model."""
    name = inside(cost).operator or ""
    return name if matches("*Backward[0-9]", name) and not is_arithmetic(inside(cost)) else None


def _explained(operator: str, unclaimed: Costs, evidence: Evidence) -> Finding | None:
    found = unclaimed.where(lambda cost: inside(cost).operator == operator)
    pair = found.largest(lambda c: (shape_at(c, 0), shape_at(c, 1)) if shape_at(c, 1) else None)
    part, whole = pair or ((), ())
    advice = None
    if operator in _SLICES and 2 * found.where(_is_mostly_zeros).share > found.share:
        why = f"For each slice, it fills a whole tensor of {written(whole)}."
        advice = _unbind_once(operator, found, part, whole, evidence)
    elif operator == "IndexBackward0" and whole and prod(part) >= prod(whole):
        found += _getitems(whole, unclaimed)
        why = (
            f"That includes the look-up itself. It adds a gradient of {written(part)} into one of"
            f" {written(whole)}."
        )
        advice = _index_select(found, whole, evidence)
    elif found.share >= max(LARGE, evidence.sections[Section.FORWARD] + _unplaced(evidence)):
        why = "That is more than the whole forward pass."
    else:
        return None
    module = found.largest(lambda cost: inside(cost).module or None)
    within = f" in `{module}`" if module else ""
    message = f"`{operator}`{within} takes {percent(found.share)} of training. {why}"
    return Finding(found, message, [advice], place=advice.place if advice else None)


def _unplaced(evidence: Evidence) -> float:
    """A forward pass that calls no module has no frame to show it."""
    return evidence.costs.where(
        lambda cost: cost.own.stack.section is Section.OTHER and inside(cost).grad
    ).share


def _unbind_once(
    operator: str, found: Costs, part: Shape, whole: Shape, evidence: Evidence
) -> Advice | None:
    line = _getitem_line(whole, evidence) or _only_line(evidence, _loop_axis)
    values = {}
    if operator == "SelectBackward0" and line and (taken := _only_subscript(line, _loop_axis)):
        axis = _loop_axis(taken) or 0
        if whole[:axis] + whole[axis + 1 :] == part:
            name = ast.unparse(taken.value)
            index = taken.slice.elts[axis] if isinstance(taken.slice, ast.Tuple) else taken.slice
            values["unbinding"] = f"{name}_slices = {name}.unbind({axis})"
            values["rewritten"] = _replaced(line, taken, f"{name}_slices[{ast.unparse(index)}]")
    return evidence.advise("unbind_once", 0.9 * found.share, line, **values)


def _index_select(found: Costs, whole: Shape, evidence: Evidence) -> Advice | None:
    """`index_select` takes about half as long, forward and backward."""
    line, values = _getitem_line(whole, evidence), {}
    by_one_vector = _getitems(whole, evidence.costs).where(
        lambda cost: inside(cost).dtypes[1:] == ("int64",) and len(shape_at(cost, 1)) == 1
    )
    if line and by_one_vector and (taken := _only_subscript(line, _first_axis)):
        call = f"{ast.unparse(taken.value)}.index_select(0, {ast.unparse(taken.slice)})"
        values["rewritten"] = _replaced(line, taken, call)
    return evidence.advise("index_select", 0.5 * found.share, line, **values)


def _getitems(whole: Shape, costs: Costs) -> Costs:
    return costs.where(
        lambda cost: (
            inside(cost).operator == "getitem"
            and shape_at(cost, 0) == whole
            and cost.own.stack.frames[-1].users
        )
    )


def _getitem_line(whole: Shape, evidence: Evidence) -> Frame | None:
    """The user's line that was seen to index a tensor of this shape."""
    return _getitems(whole, evidence.costs).line


# The axis along which a subscript takes its part, or `None` if it is of another form.
_Axis = Callable[[ast.Subscript], int | None]


def _first_axis(taken: ast.Subscript) -> int | None:
    return 0 if isinstance(taken.slice, ast.Name | ast.Attribute) else None


def _loop_axis(taken: ast.Subscript) -> int | None:
    """As in `x[t]` or `x[:, t, :]`."""
    indices = taken.slice.elts if isinstance(taken.slice, ast.Tuple) else [taken.slice]
    chosen = [axis for axis, index in enumerate(indices) if ast.unparse(index) != ":"]
    if not isinstance(taken.value, ast.Name) or len(chosen) != 1:
        return None
    return chosen[0] if isinstance(indices[chosen[0]], ast.Name) else None


def _only_subscript(line: Frame, axis: _Axis) -> ast.Subscript | None:
    statement = statement_in(line.source)
    read = [
        node
        for node in (ast.walk(statement) if statement else ())
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)
    ]
    return read[0] if len(read) == 1 and axis(read[0]) is not None else None


def _only_line(evidence: Evidence, axis: _Axis) -> Frame | None:
    """Taking a slice is too quick to be sampled. But the rest of its line is seen."""
    fitting = [line for line in _forward_lines(evidence) if _only_subscript(line, axis)]
    return fitting[0] if len(fitting) == 1 else None


def _forward_lines(evidence: Evidence) -> set[Frame]:
    forward = evidence.costs.where(lambda cost: cost.own.stack.section is Section.FORWARD)
    return {frame for cost, _ in forward for frame in cost.own.stack.frames if frame.users}


def _replaced(line: Frame, node: ast.expr, text: str) -> str:
    """A node's offsets are in bytes."""
    source = line.source.encode()
    return source[: node.col_offset].decode() + text + source[node.end_col_offset :].decode()
