"""Whether the arithmetic is in the type and layout that this processor is fastest at."""

from mlprobe.analyzers.costs.arithmetic import flops, is_arithmetic
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import Advice
from mlprobe.analyzers.findings.operators import inside, is_tiny, shape_at
from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.reduce.stacks import Frame

# The processor computes in each type if it has any of these features.
_INSTRUCTIONS = {
    "bfloat16": ("avx512_bf16", "amx_bf16", "bf16"),
    "float16": ("avx512_fp16", "amx_fp16", "asimdhp"),
}
# Below this many operations in a call, autocast's casts cost what bfloat16 saves.
_WORTH_A_CAST = 1e7
_ATTENTION = "scaled_dot_product_attention ScaledDotProduct*"
_ON_IMAGES = (
    "conv2d batch_norm max_pool2d* avg_pool2d ConvolutionBackward0 NativeBatchNormBackward0"
    " MaxPool2DWithIndicesBackward0 AvgPool2DBackward0"
)


def _type_of(cost: Cost) -> str | None:
    """That in which one of PyTorch's matrix multiplications or convolutions computes."""
    found = inside(cost)
    if not is_arithmetic(found) or matches("numpy.*", found.operator or "") or is_tiny(cost):
        return None
    dtype = next(filter(None, found.dtypes), None)
    if found.autocast in _INSTRUCTIONS and dtype != "float64":
        return found.autocast
    return dtype


def _has(evidence: Evidence, *features: str) -> set[object]:
    return {value for feature in features for value in evidence.job.values("cpu", feature)}


def is_in_half(cost: Cost) -> bool:
    return _type_of(cost) in _INSTRUCTIONS


def is_in_double(cost: Cost) -> bool:
    return _type_of(cost) == "float64"


def main_type(found: Costs, _: Evidence) -> dict[str, object]:
    return {"dtype": found.largest(_type_of)}


def is_emulated(found: Costs, evidence: Evidence) -> bool:
    features = _INSTRUCTIONS[found.largest(_type_of) or ""]
    return not evidence.job.on_gpu and _has(evidence, *features) == {False}


def full_precision(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    """With AVX-512, oneDNN emulates bfloat16 at about half of float32's speed. Otherwise PyTorch
    falls back on plain loops, which are over ten times as slow."""
    dtype = found.largest(_type_of)
    part = 0.5 if dtype == "bfloat16" and True in _has(evidence, "avx512f") else 0.9
    return evidence.advise("full_precision_cpu", part * found.share, line, dtype=dtype)


def would_gain_from_bfloat16(cost: Cost) -> bool:
    """On a CPU, attention is no faster in bfloat16."""
    if _type_of(cost) != "float32" or matches(_ATTENTION, inside(cost).operator or ""):
        return False
    operations = flops(inside(cost))
    return operations is None or operations >= _WORTH_A_CAST


def has_unused_bfloat16(_: Costs, evidence: Evidence) -> bool:
    """A job that has some of its arithmetic in bfloat16 has chosen the rest."""
    has_instructions = _has(evidence, "avx512_bf16") == {True}
    return has_instructions and not evidence.job.on_gpu and not evidence.costs.where(is_in_half)


def is_on_images(cost: Cost) -> bool:
    return matches(_ON_IMAGES, inside(cost).operator or "") and len(shape_at(cost, 0)) == 4


def has_channels_first(_: Costs, evidence: Evidence) -> bool:
    """`torch.compile` chooses the layout itself."""
    job = evidence.job
    is_plain = not job.on_gpu and True not in job.values("torch", "compile")
    return is_plain and job.values("torch", "channels_last") == {False}


def reordering_share(images: Costs, _: Evidence) -> float:
    """With the channels first, each convolution reorders its tensors, which takes about a sixth of
    it. Normalization and pooling cannot use vectors across channels, and take twice as long."""
    convolutions = images.where(lambda cost: is_arithmetic(inside(cost)))
    return convolutions.share / 6 + (images - convolutions).share / 2
