"""PyTorch's own forms of the remedies, with DDP."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general
from mlprobe.analyzers.platforms.remedy import AT_TOP, BEFORE_LOOP, Job, Remedy, argument_of
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import MODEL, Activity, Effect, Section

_DDP = "torch.nn.parallel.distributed.*"
_FETCHER = "torch.utils.data._utils.fetch"
_LOADER = "torch.utils.data.*"
_HAS_COMPILED = "torch._dynamo.utils.counters['stats']['unique_graphs'] > 0"
# PyTorch refuses its own bfloat16 hook, by its name, on any back end but NCCL. It works on all.
BFLOAT16_HOOK = (
    "from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook\n"
    "def send_bfloat16(group, bucket):\n"
    "    return bf16_compress_hook(group, bucket)"
)


def _sends_whole_gradients(job: Job) -> bool:
    return not job.runs("torch.distributed.algorithms.ddp_comm_hooks.*")


def _reads_by_index(job: Job) -> bool:
    """Each loader of an `IterableDataset` yields all of it, unless its code shards it."""
    if iterable := job.values("DataLoader", "iterable"):
        return iterable == {False}
    fetched_by = {called for module, called in job.calls if module == _FETCHER}
    by_index = fetched_by & {"__getitem__", "__getitems__"}
    return bool(by_index) and not fetched_by & {"__iter__", "__next__"}


HALF_GRADIENTS = Remedy(
    "half_gradients",
    "Send the gradients in bfloat16, with a communication hook.",
    Effect.ROUNDING,
    general.BFLOAT16_GRADIENTS,
    code=f"{BEFORE_LOOP}\n{BFLOAT16_HOOK}\n{{model}}.register_comm_hook(None, send_bfloat16)",
    only_with=_DDP,
    needs=_sends_whole_gradients,
    what_if=general.HALF_PRECISION,
    trial=Trial((Activity.PARAMETER_EXCHANGE,)),
)
MORE_LOADERS = replace(
    general.MORE_LOADERS,
    does="Raise the DataLoader's `num_workers` to {count}.",
    effect=Effect.ROUNDING,
    learning="The samples and their order stay the same, but random augmentation draws anew.",
    code=f"{argument_of('DataLoader')}\nnum_workers={{count}},",
    only_with=_LOADER,
    needs=_reads_by_index,
)
PERSISTENT_LOADERS = replace(
    general.PERSISTENT_LOADERS,
    does="Give the DataLoader `persistent_workers=True`.",
    code=f"{argument_of('DataLoader')}\npersistent_workers=True,",
    only_with=_LOADER,
)

REMEDIES = [
    HALF_GRADIENTS,
    MORE_LOADERS,
    Remedy(
        "more_loaders_if_safe",
        "If cores are free and the data set is read by index, raise the DataLoader's"
        " `num_workers`.",
        Effect.CHANGES,
        "The trace does not show the data set's kind. Each worker of an `IterableDataset` yields"
        " all of it unless its code shards it, so samples would repeat.",
        only_with=_LOADER,
    ),
    PERSISTENT_LOADERS,
    replace(
        general.ACCUMULATE,
        does="Accumulate gradients over 4 batches, the first 3 inside `{model}.no_sync()`, and"
        " divide the loss by 4.",
        only_with=_DDP,
    ),
    replace(
        general.NO_SYNC,
        does="Run every micro-batch but a step's last inside `{model}.no_sync()`.",
        code=f"{AT_TOP}\nimport contextlib\n"
        "# Around each micro-batch's forward and backward pass. `last` is true if the optimizer"
        " steps after it:\nwith contextlib.nullcontext() if last else {model}.no_sync():",
    ),
    Remedy(
        "no_buffer_broadcast",
        "DDP sends the model's buffers before each forward pass. Turn that off.",
        Effect.CHANGES,
        "Buffers that training changes, such as BatchNorm's running statistics, then differ between"
        " the ranks. If all are constant, learning is the same.",
        code=f"{BEFORE_LOOP}\n{{model}}.broadcast_buffers = False",
        trial=Trial(),
    ),
    replace(
        general.FETCH_AT_ONCE,
        does="Fetch a whole batch in each request{at}, in the data set's `__getitems__`.",
        only_with="*.__getitem__",
    ),
    Remedy(
        "compile_once",
        "Pass `dynamic=True` to `torch.compile`, so that one compilation serves every shape.",
        Effect.ROUNDING,
        code=f"{argument_of('torch.compile')}\ndynamic=True,",
        only_with="torch._dynamo.convert_frame.*",
        trial=Trial(starts_slowly=True),
    ),
    Remedy(
        "compile_step",
        "Compile the model with `torch.compile`. Its first steps then take longer.",
        Effect.ROUNDING,
        code=f"{BEFORE_LOOP}\n{{model}}.compile()",
        only_with="torch.nn.modules.module.*",
        needs=lambda job: not job.runs("torch._dynamo.eval_frame.*compile_wrapper"),
        trial=Trial((Section.FORWARD, Section.BACKWARD), holds=_HAS_COMPILED, starts_slowly=True),
    ),
    Remedy(
        "fewer_launches",
        'Use `torch.compile` with `mode="reduce-overhead"`, which launches a step\'s kernels as'
        " CUDA graphs.",
        Effect.ROUNDING,
        code=f"{BEFORE_LOOP}\n{{model}}.compile(mode='reduce-overhead')",
        trial=Trial(holds=_HAS_COMPILED, starts_slowly=True),
    ),
    Remedy(
        "no_anomaly_detection",
        "Remove `torch.autograd.set_detect_anomaly(True)`, or `with detect_anomaly()`.",
        Effect.NONE,
        trial=Trial(
            removes="torch.autograd.set_detect_anomaly torch.autograd.detect_anomaly",
            holds="not torch.is_anomaly_enabled()",
        ),
    ),
    replace(
        general.SET_THREADS,
        does="Call `torch.set_num_threads({count})` in each process.",
        code="# In each process, before the training loop:\nimport torch\n"
        "torch.set_num_threads({count})",
        trial=Trial(tuple(MODEL), general.thread_counts, "torch.get_num_threads() == {count}"),
    ),
    replace(
        general.SYNC_LESS,
        does="Keep the value{at} on the GPU, as with `total += loss.detach()`, and call `.item()`"
        " or `.cpu()` only every 50th step.",
    ),
    replace(
        general.COPY_AHEAD,
        does="Give the DataLoader `pin_memory=True`, and the copy{at} `non_blocking=True`.",
        code=f"{argument_of('DataLoader')}\npin_memory=True,",
        needs=lambda job: not job.runs("torch.utils.data._utils.pin_memory.*"),
    ),
    replace(
        general.MIXED_PRECISION,
        does="Run the forward pass and the loss under `torch.autocast`, in bfloat16.",
        code=f"{AT_TOP}\nimport torch\n# Around the forward pass and the loss:\n"
        "with torch.autocast('{device}', torch.bfloat16):",
    ),
]
