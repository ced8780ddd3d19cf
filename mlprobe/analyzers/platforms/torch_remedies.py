"""PyTorch's own forms of the remedies, with DDP."""

import ast
from dataclasses import replace

from mlprobe.analyzers.platforms import general
from mlprobe.analyzers.platforms.remedy import (
    AT_TOP,
    BEFORE_LOOP,
    IN_PLACE,
    Job,
    Remedy,
    Values,
    argument_of,
)
from mlprobe.analyzers.platforms.source_line import arguments_of, called_name, whole_call
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import MODEL, Activity, Effect, Section

DDP = "torch.nn.parallel.distributed.*"
LOADER_PROCESS = "torch.utils.data._utils.worker.*"
# Only the user's loop knows which micro-batch is a step's last.
LAST = "# `last` stands for your own test of whether the optimizer steps after this micro-batch."
AROUND_PASSES = "# Around each micro-batch's forward and backward pass:"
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
    """DDP takes only one hook."""
    has_hook = any(job.values("DistributedDataParallel", "comm_hook"))
    return not has_hook and not job.runs("torch.distributed.algorithms.ddp_comm_hooks.*")


def _is_not_compiled(job: Job) -> bool:
    compiled = job.values("torch", "compile") | job.values("TrainingArguments", "torch_compile")
    return not any(compiled) and not job.runs("torch._dynamo.eval_frame.*compile_wrapper")


def computes_in_float32(job: Job) -> bool:
    halves = (
        job.values("TrainingArguments", "bf16")
        | job.values("TrainingArguments", "fp16")
        | job.values("GradScaler", "enabled")
        | job.values("Accelerator", "mixed_precision") - {"no"}
        | job.values("LightningTrainer", "precision") - {"32-true"}
        | job.values("FullyShardedDataParallel", "param_dtype") - {"float32"}
    )
    return not any(halves)


def _if_it_has_bfloat16(job: Job) -> Values | None:
    """Without such instructions, a processor emulates them at half of float32's speed or less."""
    features = (job.values("cpu", name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return {} if job.on_gpu or any(True in values for values in features) else None


def _wrapper(job: Job, _: str) -> Values:
    """Right after DDP is made, its variable is sure to be within reach."""
    if (ddp := job.the("DistributedDataParallel")) and ddp.place:
        return {"once_wrapped": f"# After the statement at {ddp.place}:", "model": ddp.variable}
    return {"once_wrapped": BEFORE_LOOP}


def _loss(job: Job, source: str) -> Values:
    """Of a plain loop, which steps one optimizer after each `loss.backward()`."""
    match whole_call(source):
        case ast.Call(ast.Attribute(ast.Name(loss), "backward"), args=[], keywords=[]):
            return {} if job.accumulates else {"loss": loss}
    return {}


def _all_to_all(_: Job, source: str) -> Values:
    call = whole_call(source)
    if not call or called_name(call) != "all_to_all_single" or "async_op" in source:
        return {}
    if len(call.args) < 2 or any(isinstance(one, ast.Starred) for one in call.args):
        return {}
    received, sent, *others = arguments_of(call)
    if not isinstance(call.args[1], ast.Name | ast.Attribute | ast.Call | ast.Subscript):
        sent = f"({sent})"
    arguments = ", ".join(["arrived", f"{sent}.to(sent_as)", *others])
    return {"received": received, "exchange": f"{ast.unparse(call.func)}({arguments})"}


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
    code=f"{{once_wrapped}}\n{BFLOAT16_HOOK}\n{{model}}.register_comm_hook(None, send_bfloat16)",
    only_with=DDP,
    fills=_wrapper,
    needs=_sends_whole_gradients,
    what_if=general.HALF_PRECISION,
    trial=Trial((Activity.PARAMETER_EXCHANGE,)),
)
NO_BUFFER_BROADCAST = Remedy(
    "no_buffer_broadcast",
    "DDP sends the model's buffers before each forward pass. Turn that off.",
    Effect.CHANGES,
    "Buffers that training changes, such as BatchNorm's running statistics, then differ between"
    " the ranks. If all are constant, learning is the same.",
    # The argument of this name is deprecated, and would also skip the first broadcast.
    code="{once_wrapped}\n{model}.broadcast_buffers = False",
    fills=_wrapper,
    trial=Trial(),
)
MORE_LOADERS = replace(
    general.MORE_LOADERS,
    does="Raise `num_workers` to {count} in the DataLoader{made[DataLoader]}.",
    effect=Effect.ROUNDING,
    learning="The samples and their order stay the same, but random augmentation draws anew.",
    code=f"{argument_of('DataLoader')}\nnum_workers={{count}},",
    only_with=LOADER_PROCESS,
    needs=_reads_by_index,
    sets=("DataLoader", "num_workers", "{count}"),
)
FIRST_LOADERS = replace(
    MORE_LOADERS,
    effect=Effect.CHANGES,
    learning="Each loader works on a copy of the data set, so a random generator that the data set"
    " holds repeats its draws in every epoch. With the global ones of `torch`, `numpy.random` or"
    " `random`, only the random order differs.",
    only_with=_LOADER,
)
PERSISTENT_LOADERS = replace(
    general.PERSISTENT_LOADERS,
    does="Give the DataLoader{made[DataLoader]} `persistent_workers=True`.",
    code=f"{argument_of('DataLoader')}\npersistent_workers=True,",
    only_with=_LOADER,
    # A DataLoader without workers refuses the argument. Those processes are something else's.
    needs=lambda job: job.values("DataLoader", "num_workers") != {0},
    sets=("DataLoader", "persistent_workers", "True"),
)
COMPILE_STEP = Remedy(
    "compile_step",
    "Compile the model with `torch.compile`. That takes from half a minute to several minutes, so"
    " it pays only in a run that is much longer.",
    Effect.ROUNDING,
    code=f"{BEFORE_LOOP}\n{{model}}.compile()",
    only_with="torch.nn.modules.module.*",
    needs=_is_not_compiled,
    trial=Trial((Section.FORWARD, Section.BACKWARD), holds=_HAS_COMPILED, starts_slowly=True),
)
FEWER_LAUNCHES = Remedy(
    "fewer_launches",
    'Use `torch.compile` with `mode="reduce-overhead"`, which launches a step\'s kernels as'
    " CUDA graphs.",
    Effect.ROUNDING,
    code=f"{BEFORE_LOOP}\n{{model}}.compile(mode='reduce-overhead')",
    needs=lambda job: not job.runs("torch._inductor.cudagraph_trees.*"),
    trial=Trial(holds=_HAS_COMPILED, starts_slowly=True),
)
MIXED_PRECISION = replace(
    general.MIXED_PRECISION,
    does="Run the forward pass and the loss under `torch.autocast`, in bfloat16.",
    code=f"{AT_TOP}\nimport torch\n# Around the forward pass and the loss:\n"
    "with torch.autocast('{device}', torch.bfloat16):",
    needs=computes_in_float32,
    trial=Trial((Section.FORWARD, Section.BACKWARD), values=_if_it_has_bfloat16),
)

REMEDIES = [
    HALF_GRADIENTS,
    NO_BUFFER_BROADCAST,
    MORE_LOADERS,
    FIRST_LOADERS,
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
    COMPILE_STEP,
    FEWER_LAUNCHES,
    MIXED_PRECISION,
    replace(
        general.ACCUMULATE,
        does="Accumulate gradients over 4 times as many batches, all but the last inside"
        " `{model}.no_sync()`, and divide the loss by 4.",
        code=f"{AT_TOP}\nimport contextlib\nimport itertools\nbatches_seen = itertools.count(1)\n"
        f"{AROUND_PASSES}\nlast = next(batches_seen) % 4 == 0\n"
        "with contextlib.nullcontext() if last else {model}.no_sync():\n"
        f"{IN_PLACE}\n({{loss}} / 4).backward()\n"
        "# In place of {optimizer}.step() and {optimizer}.zero_grad(), with any clipping or"
        " scheduler inside the `if`:\n"
        "if last:\n    {optimizer}.step()\n    {optimizer}.zero_grad()",
        only_with=DDP,
        fills=_loss,
    ),
    replace(
        general.NO_SYNC,
        does="Run every micro-batch but a step's last inside `{model}.no_sync()`.",
        code=f"{LAST}\n{AT_TOP}\nimport contextlib\n{AROUND_PASSES}\n"
        "with contextlib.nullcontext() if last else {model}.no_sync():",
        only_with=f"{DDP} torch.distributed.fsdp.*",
        trial=Trial(),
    ),
    Remedy(
        "leave_to_ddp",
        "If these are the parameters of the model inside DDP, remove the all-reduce{at} and any"
        " division that goes with it. DDP has averaged their gradients already.",
        Effect.CHANGES,
        "It does if no division follows, since each gradient was then multiplied by the number of"
        " ranks. Otherwise learning is the same.",
        needs=lambda job: job.values("DistributedDataParallel", "class"),
    ),
    Remedy(
        "fuse_messages",
        "Make one collective{at} in place of many: flatten the tensors, join them with `torch.cat`,"
        " and `split` the result. For gradients, `DistributedDataParallel` does that. A figure that"
        " is only logged can be added up on each rank, and exchanged every 10th step.",
        Effect.ROUNDING,
        only_with="torch.distributed.*",
    ),
    # Whole numbers, such as counts and indices, must arrive as they are.
    replace(
        general.HALF_TOKENS,
        code=f"{AT_TOP}\nimport torch\n{IN_PLACE}\n"
        "sent_as = torch.bfloat16 if {received}.dtype == torch.float32 else {received}.dtype\n"
        "arrived = torch.empty_like({received}, dtype=sent_as)\n"
        "{exchange}\n{received}.copy_(arrived)",
        fills=_all_to_all,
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
        code=f"{BEFORE_LOOP}\nimport torch\ntorch.set_num_threads({{count}})",
        sets=("torch", "num_threads", "{count}"),
        trial=Trial(
            tuple(MODEL), general.thread_counts, holds="torch.get_num_threads() == {count}"
        ),
    ),
    Remedy(
        "fuse_scaled_step",
        "Give the optimizer `fused=True`, as Adam, AdamW and SGD allow. `GradScaler` then checks"
        " for overflow on the GPU, without stopping for it.",
        Effect.ROUNDING,
    ),
    replace(
        general.SYNC_LESS,
        does="Keep the value{at} on the GPU, as with `total += loss.detach()`, and call `.item()`"
        " or `.cpu()` only every 50th step.",
    ),
    replace(
        general.COPY_AHEAD,
        does="Give the DataLoader{made[DataLoader]} `pin_memory=True`, and the copy{at}"
        " `non_blocking=True`.",
        code=f"{argument_of('DataLoader')}\npin_memory=True,",
        only_with=_LOADER,
        needs=lambda job: not job.runs("torch.utils.data._utils.pin_memory.*"),
        sets=("DataLoader", "pin_memory", "True"),
    ),
]
