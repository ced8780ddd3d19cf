"""What the rules about operators share, and the evidence for those that are tiny."""

from math import prod

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs, Wanted
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import Advice
from mlprobe.analyzers.reduce.inside import Inside, Shape
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import MODEL, ON_CPU, Section
from mlprobe.units import plural

_NOTHING = Inside()
# Starting an operator takes a few microseconds, and so does a pass over this many numbers.
TINY_ELEMENTS = 4096
_FEW_ROWS = 16
# What these make may be far larger than any tensor that they are given.
_ENLARGING = (
    *("one_hot", "repeat", "repeat_interleave", "tile", "outer", "kron", "diag", "diag_embed"),
    *("zeros", "ones", "full", "eye", "arange", "rand", "randn", "randint", "randperm"),
    *("new_zeros", "new_ones", "new_full", "tensor", "as_tensor"),
)
_COMPILED = "compiled_kernel"
# Of the passes of a recurrent cell that was written by hand.
_COMPILING_SAVES = 0.6


def inside(cost: Cost) -> Inside:
    """Empty unless the worker itself is computing. A wait for a peer has its own rules."""
    if cost.via is not Via.OWN or cost.own.resource not in ON_CPU:
        return _NOTHING
    return cost.own.stack.inside or _NOTHING


def shapes(cost: Cost) -> list[Shape]:
    return [shape for shape in inside(cost).shapes if shape is not None]


def shape_at(cost: Cost, place: int) -> Shape:
    """Empty if it was not read."""
    listed = inside(cost).shapes
    return listed[place] or () if place < len(listed) else ()


def child_of_model(cost: Cost) -> str:
    """The model's child that this is in, or nothing. DDP's own `module` is no child."""
    return (inside(cost).module or "").removeprefix("module.").partition(".")[0]


def is_in_passes(cost: Cost) -> bool:
    """In a module's forward pass, in training or evaluation, or in the backward pass."""
    return inside(cost).backward or inside(cost).model is not None


def on_cpu(_: Costs, evidence: Evidence) -> bool:
    """With a GPU, an operator's time on the host says nothing of its kernel's."""
    return not evidence.job.on_gpu


def written(shape: Shape) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def is_tiny(cost: Cost) -> bool:
    return bool(shapes(cost)) and max(map(prod, shapes(cost))) <= TINY_ELEMENTS


def is_in_model(cost: Cost) -> bool:
    return inside(cost) is not _NOTHING and cost.own.stack.section in MODEL


def is_forward(cost: Cost) -> bool:
    return is_in_model(cost) and cost.own.stack.section is Section.FORWARD


def outermost_apart(cost: Cost, shared: set[Frame]) -> Frame | None:
    """The outermost of the user's lines that is not among those."""
    return next((f for f in cost.own.stack.frames if f.users and f not in shared), None)


def too_brief(costs: Costs) -> Costs:
    """The operators that were always over before their shapes could be read."""

    def path(cost: Cost) -> object:
        return cost.own.stack.frames, inside(cost).module, inside(cost).operator

    read = costs.where(shapes).by(path)
    named = costs.where(lambda cost: inside(cost).operator not in (None, _COMPILED))
    return named.where(lambda cost: path(cost) not in read)


def small_part(costs: Costs, is_small: Wanted = is_tiny) -> float:
    """Of the operators. The Python between them goes with them."""
    read = costs.where(shapes)
    # Where no shapes at all can be read, their absence says nothing.
    brief = too_brief(costs).share if any(shapes(cost) for cost in costs.rows) else 0
    small = read.where(is_small).share + brief
    return small / (read.share + brief) if small else 0


def tiny_share(model: Costs, _: Evidence) -> float:
    bounded = model.where(lambda cost: inside(cost).operator not in _ENLARGING)
    return bounded.share * small_part(bounded)


def compile_model(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    """A compiled call costs as much as a dozen tiny operators. So it pays only for a model whose
    own code runs many, and not for a few of PyTorch's layers that the loop calls itself."""
    forward = found.where(lambda cost: cost.own.stack.section is Section.FORWARD)
    in_own_code = forward.where(_is_under_users_forward)
    if 2 * in_own_code.share <= forward.share:
        return None
    passes = found.where(lambda cost: cost.own.stack.section is not Section.OPTIMIZER)
    saved = _COMPILING_SAVES * passes.share * in_own_code.share / forward.share
    return evidence.advise("compile_step", saved, line)


def compile_interpreted(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    if found.where(is_in_passes) and not compile_model(found, line, evidence):
        return None
    return evidence.advise("compile_step", 0.9 * found.share, line)


def _is_under_users_forward(cost: Cost) -> bool:
    frames = cost.own.stack.frames
    return any(f.function.endswith("forward") and f.package != "torch" for f in frames)


def call_on_more_rows(found: Costs, _: Frame | None, evidence: Evidence) -> Advice | None:
    """Without gradients, as when a policy acts, a call costs about the same for many more rows."""
    acting = found.where(
        lambda cost: cost.own.stack.section is Section.FORWARD and inside(cost).grad is False
    )
    rows = acting.largest(
        lambda cost: (shape_at(cost, 0) or inside(cost).input_shape or ())[:1] or None
    )
    if not rows or rows[0] > _FEW_ROWS:
        return None
    line = acting.where(lambda cost: inside(cost).model).line or acting.line
    return evidence.advise("more_rows", 0.75 * acting.share, line, rows=plural(rows[0], "row"))
