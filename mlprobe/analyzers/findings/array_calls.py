"""Calls on arrays for which another method is faster, at the shapes that they have."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import Advice
from mlprobe.analyzers.findings.operators import inside, shape_at, shapes, written
from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.reduce.stacks import Frame

# With fewer rows for each column, the columns are too often nearly dependent.
_TALL = 10
# Below this length, the time is the call's and not the method's.
_LONG = 100
# From about this length of the shorter array, an FFT takes a tenth of the time.
_LONG_KERNEL = 4000
# As in `argsort()[:, :10]` or `np.sort(x)[-k:]`.
_ENDS_OF_SORTED = re.compile(r"sort\(.*\)\S*\[(?:[^\]]*, ?)?(?::\w+|-\w+:)\]")


class _Method(NamedTuple):
    functions: str
    fits: Callable[[Cost], bool]
    remedy: str
    saves: float


def _is_tall(cost: Cost) -> bool:
    shape = shape_at(cost, 0)
    return len(shape) == 2 and shape[0] >= max(_TALL * shape[1], _TALL * _LONG)


def _is_large_and_users(cost: Cost) -> bool:
    """A library that inverts a matrix leaves its user no choice."""
    callers = [f for f in cost.own.stack.frames if f.package not in ("numpy", "scipy", "torch")]
    return min(shape_at(cost, 0)[-2:], default=0) >= _LONG and callers[-1].users


def _are_both_long(cost: Cost) -> bool:
    return all(min(shape_at(cost, place), default=0) >= _LONG_KERNEL for place in (0, 1))


def _are_integer_matrices(cost: Cost) -> bool:
    are_whole = all(matches("int* uint* long*", dtype or "") for dtype in inside(cost).dtypes)
    sizes = (*shape_at(cost, 0), *shape_at(cost, 1))
    return are_whole and len(sizes) == 4 and min(sizes) >= _LONG


def _keeps_only_ends(cost: Cost) -> bool:
    is_long = max(shape_at(cost, 0), default=0) >= _TALL * _LONG
    return is_long and bool(cost.line and _ENDS_OF_SORTED.search(cost.line.source))


def _is_of_many_arrays(cost: Cost) -> bool:
    return len(shapes(cost)) > 2 and all(shapes(cost))


_METHODS = (
    _Method("*.linalg.lstsq", _is_tall, "normal_equations", 0.9),
    # A factorization is a third of an inversion's arithmetic, or less.
    _Method("*.linalg.inv inverse linalg_inv", _is_large_and_users, "solve_without_inverse", 0.6),
    _Method("numpy.convolve numpy.correlate", _are_both_long, "convolve_by_fft", 0.9),
    _Method("numpy.matmul numpy.dot", _are_integer_matrices, "multiply_floats", 0.9),
    _Method("sort argsort numpy.sort numpy.argsort", _keeps_only_ends, "sort_less", 0.8),
    _Method("tensor as_tensor", _is_of_many_arrays, "stack_arrays", 0.9),
)


def method_for(cost: Cost) -> _Method | None:
    if not (name := inside(cost).operator):
        return None
    return next((m for m in _METHODS if matches(m.functions, name) and m.fits(cost)), None)


def call_and_shape(found: Costs, _: Evidence) -> dict[str, object]:
    return {"call": found.largest(lambda cost: f"`{inside(cost).operator}` on {_operand(cost)}")}


def _operand(cost: Cost) -> str:
    method = method_for(cost)
    is_list = method and method.fits is _is_of_many_arrays
    return "a list of arrays" if is_list else written(shape_at(cost, 0))


def other_method(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    method, share = found.by(method_for).most_common(1)[0]
    return evidence.advise(method.remedy, method.saves * share, line)
