"""Large tensors that need not be there: between two operators, or full of zeros."""

from collections.abc import Iterator
from math import prod

from mlprobe.analyzers.costs.arithmetic import is_arithmetic
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, Finding
from mlprobe.analyzers.findings.operators import inside, is_in_model, shape_at, shapes, written
from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.reduce.inside import Shape
from mlprobe.units import percent

# By operator, the places of its two operands among its shapes.
_PAIRING = {"sub": (0, 1), "mul": (0, 1), "SubBackward0": (1, 2), "MulBackward0": (1, 2)}
# Both operands must grow this many times. Where only one does, it is a bias or a scale.
_GROWTH = 8
_ADDING_UP = "sum mean *norm SumBackward* MeanBackward* *NormBackward*"
_OF_DISTANCES = "sub mul pow square abs SubBackward0 MulBackward0 PowBackward0 AbsBackward0"
# Shorter sequences have scores that stay in the cache.
_LONG_SEQUENCE = 128
# A sparse product takes some twenty times as long for each number that it uses.
_SPARSE = 0.99


def _all_pairs(cost: Cost) -> Shape | None:
    """The result's shape, if this pairs each row of one tensor with each row of another."""
    operands = [shape_at(cost, place) for place in _PAIRING.get(inside(cost).operator or "", ())]
    if not operands or not all(operands):
        return None
    width = max(map(len, operands))
    left, right = ((1,) * (width - len(shape)) + shape for shape in operands)
    result = tuple(map(max, left, right))
    shares_an_axis = any(one == other > 1 for one, other in zip(left[1:], right[1:], strict=True))
    return result if shares_an_axis and prod(result) >= _GROWTH * max(map(prod, operands)) else None


def pairwise_tensor(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if evidence.job.on_gpu or not (result := unclaimed.largest(_all_pairs)):
        return
    found = unclaimed.where(lambda cost: result in shapes(cost) or _all_pairs(cost) == result)
    operators = found.by(_operator)
    summed = [name for name in operators if matches(_ADDING_UP, name)]
    # Anything else that takes each pair, such as a layer or an activation, needs the whole tensor.
    others = [name for name in operators if not matches(f"{_ADDING_UP} {_OF_DISTANCES}", name)]
    if found.share < LARGE or not summed or others:
        return
    if line := found.where(lambda cost: not inside(cost).backward).line:
        yield Finding(
            found,
            f"A tensor of {written(result)} is made at {line.place}, only to be added up. With its"
            f" gradient, that takes {percent(found.share)} of training.",
            [evidence.advise("multiply_matrices", 0.9 * found.share, line)],
            place=line.place,
        )


def _scores(cost: Cost) -> Shape | None:
    shape = shape_at(cost, 0)
    is_long = len(shape) > 2 and min(shape[-2:]) >= _LONG_SEQUENCE
    return shape[-2:] if is_long and inside(cost).operator == "softmax" else None


def unfused_attention(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    softmax = unclaimed.where(_scores)
    if evidence.job.on_gpu or not (scores := softmax.largest(_scores)):
        return
    on_scores = unclaimed.where(
        lambda cost: is_in_model(cost) and any(s[-2:] == scores and s[:-2] for s in shapes(cost))
    )
    found = on_scores.where(lambda cost: not is_arithmetic(inside(cost)))
    # On a CPU, the fused kernel has no dropout.
    drops_out = "dropout" in found.by(_operator)
    if found.share < LARGE or drops_out or "BmmBackward0" not in on_scores.by(_operator):
        return
    line = softmax.line
    yield Finding(
        found,
        f"Attention writes out its {written(scores)} scores for each head. Masking them, the"
        f" softmax and their gradients take {percent(found.share)} of training.",
        [evidence.advise("fused_attention", found.share, line)],
        place=line.place if line else None,
    )


def mostly_zeros(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    shares = {s: z for node in evidence.run.nodes for s, z in node.contents.zero_shares.items()}
    learnt = evidence.costs.where(lambda cost: inside(cost).backward)
    for matrix in (shape for shape, zeros in shares.items() if zeros >= _SPARSE):

        def multiplies(cost: Cost, matrix: Shape = matrix) -> bool:
            if inside(cost).operator == "MmBackward0":  # it has no shape for what gets no gradient
                rows = shape_at(cost, 0)[:1], shape_at(cost, 2)[:1]
                return not shape_at(cost, 1) and sum(rows, ()) == matrix
            return is_arithmetic(inside(cost)) and matrix in shapes(cost)

        found = unclaimed.where(multiplies)
        line = found.where(lambda cost: not inside(cost).backward).line
        if found.share >= LARGE and line and not any(matrix in shapes(c) for c, _ in learnt):
            yield Finding(
                found,
                f"A matrix of {written(matrix)} at {line.place} is nearly all zeros, by a sample of"
                f" its numbers. Multiplying by it takes {percent(found.share)} of training.",
                [evidence.advise("sparse_matrix", 0.8 * found.share, line)],
                place=line.place,
            )
            return


def _operator(cost: Cost) -> str | None:
    return inside(cost).operator
