"""What an event is, by its category and name."""

import re
import sys
from enum import IntEnum, auto


class EventKind(IntEnum):
    # On a GPU.
    KERNEL = auto()
    COLLECTIVE_KERNEL = auto()
    COPY = auto()
    # On the host: calls to CUDA or HIP.
    LAUNCH = auto()
    SYNC = auto()
    COPY_CALL = auto()
    # On the host: PyTorch.
    STEP = auto()
    OPTIMIZER = auto()
    INPUT = auto()
    COLLECTIVE = auto()  # from start to end, as gloo's are
    ENQUEUE = auto()  # of a collective that a kernel carries out
    COLLECTIVE_CALL = auto()
    TENSOR_OPERATOR = auto()
    BACKWARD = auto()
    OPERATOR = auto()
    COMPILATION = auto()
    ANNOTATION = auto()
    # On the host: Python, from `with_stack`.
    FUNCTION = auto()
    MODULE = auto()
    SLEEP = auto()


ON_GPU = (EventKind.KERNEL, EventKind.COLLECTIVE_KERNEL, EventKind.COPY)
OPERATORS = (EventKind.TENSOR_OPERATOR, EventKind.BACKWARD, EventKind.OPERATOR)

_NAMED = [
    (r"ProfilerStep#\d+$", EventKind.STEP),
    (r"Optimizer\.step#", EventKind.OPTIMIZER),
    (r"enumerate\(Data(Loader|Pipe)\)", EventKind.INPUT),
    (r"(gloo|mpi):\w", EventKind.COLLECTIVE),
    (r"[nrx]ccl:\w", EventKind.ENQUEUE),
    (r"_?c10d\w*::|record_param_comms", EventKind.COLLECTIVE_CALL),
    (r".*\(dynamo_timed\)", EventKind.COMPILATION),
]
_OPERATOR = [
    *_NAMED,
    (r"aten::", EventKind.TENSOR_OPERATOR),
    (r"autograd::engine::", EventKind.BACKWARD),
    (r"", EventKind.OPERATOR),
]
_ANNOTATION = [
    *_NAMED,
    # What people and frameworks call the fetching of a batch.
    (
        r"(?i)(.*[\W_])?(data[ _]?load(er|ing)?|(load|get|next|fetch)[ _](batch|data))"
        r"(_next)?\W*$",
        EventKind.INPUT,
    ),
    (r"", EventKind.ANNOTATION),
]
_RUNTIME = [
    (r".*Synchronize|(cuda|hip)Free$", EventKind.SYNC),
    (r".*Memcpy", EventKind.COPY_CALL),
    (r".*(Launch|Enqueue|Memset)", EventKind.LAUNCH),
]
# Libraries whose kernels move data between GPUs, and the words that others name such kernels by.
_COMMUNICATION = (
    r"[nr]ccl|msccl|nvshmem|rocshmem|deep_?ep|\bep::|inter_?node|intra_?node|cross_device_reduce"
    r"|(_shot|multimem)_all_|all_?(reduce|gather|to_?all|2all)|reduce_?scatter|userbuffers"
    r"|quick_?reduce"
)
# Copies between two GPUs, as CUDA and ROCm name them.
_PEER_COPY = r".*(PtoP|Peer)"
_KERNEL = [
    # torch.compile names a kernel after all the operators around it, collectives included.
    (r"triton_[a-z]{3}_fused", EventKind.KERNEL),
    # Only its own name counts. Its template's arguments may name anything.
    (rf"(?i)([^<(]|\(anonymous namespace\))*({_COMMUNICATION})", EventKind.COLLECTIVE_KERNEL),
    (rf"(?=Memcpy){_PEER_COPY}", EventKind.COLLECTIVE_KERNEL),
    (r"Mem(cpy|set)|__amd_rocclr_(copy|fill)|Copy(Host|Device)To|FillBuffer", EventKind.COPY),
    (r"", EventKind.KERNEL),
]
_MTIA = [(r"dma_request", EventKind.COPY), (r"(?!event_)", EventKind.KERNEL)]
_MTIA_RUNTIME = [
    (r"synchronizeStream", EventKind.SYNC),
    (r"enqueueCommand|runFunction", EventKind.LAUNCH),
]
_LIBRARIES = "|".join(sorted({"torch", "numpy", *sys.stdlib_module_names}))
_PYTHON = [
    (r"nn\.Module: ", EventKind.MODULE),
    (r"<built-in function sleep>", EventKind.SLEEP),
    (r"(.*/)?torch/utils/data/dataloader\.py\(\d+\): (__next__|__iter__)", EventKind.INPUT),
    (r"(.*/)?torch/utils/data/_utils/fetch\.py\(\d+\): fetch", EventKind.FUNCTION),
    (rf"(?!({_LIBRARIES})(/|\.py)|<|.*-packages/).*\(\d+\): ", EventKind.FUNCTION),
]
# The first pattern that matches decides. Of each pair of categories, the second is an early
# PyTorch's. Others are left out: `gpu_user_annotation` and `cuda_sync` lie on a GPU's rows, but
# are no work of its own.
_RULES = {
    category: [(re.compile(pattern), kind) for pattern, kind in rules]
    for categories, rules in {
        "kernel": _KERNEL,
        "gpu_memcpy memcpy gpu_memset memset": [
            (_PEER_COPY, EventKind.COLLECTIVE_KERNEL),
            (r"", EventKind.COPY),
        ],
        "cuda_runtime runtime cuda_driver xpu_runtime privateuse1_runtime": _RUNTIME,
        "mtia_ccp_events": _MTIA,
        "mtia_runtime": _MTIA_RUNTIME,
        "cpu_op operator": _OPERATOR,
        "user_annotation": _ANNOTATION,
        "python_function python": _PYTHON,
    }.items()
    for category in categories.split()
}


_HOST_COPY = re.compile(r"Memcpy(?!.*DtoD)|HostTo|ToHost|dma_request")
# Kernels are named after their types: cuBLAS's `sgemm` and `hgemm`, and Tensile's `SB` and `BBS`.
_HALF_PRECISION = re.compile(
    r"(?i:bf16|bfloat|fp?16|half|fp8|float8|e4m3|e5m2|hgemm)|_h(884|1688|16816)|nvjet_[thq]"
    r"|Cijk_\w{4}_\w{4}_[BHF]"
)
_PRODUCT = re.compile(r"gemm|conv(olve|2d)|[dw]grad|winograd|scudnn|Cijk_")
_FLOAT32 = re.compile(r"sgemm|scudnn|s1688gemm|tf32|f32f32|<float\b|Cijk_\w{4}_\w{4}_S")


def is_half_precision(kernel: str) -> bool:
    """In 16 bits or fewer."""
    return bool(_HALF_PRECISION.search(kernel))


def is_float32_product(kernel: str) -> bool:
    """A matrix product or a convolution that says it is in float32."""
    is_product = _PRODUCT.search(kernel) and _FLOAT32.search(kernel)
    return bool(is_product) and not is_half_precision(kernel)


def crosses_to_host(name: str) -> bool:
    """Whether a copy has the host at one end. Any other stays within its GPU."""
    return bool(_HOST_COPY.search(name))


def kind_of(category: str, name: str) -> EventKind | None:
    """`None` for an event that the analysis has no use for."""
    rules = _RULES.get(category.lower(), [])
    return next((kind for pattern, kind in rules if pattern.match(name)), None)
