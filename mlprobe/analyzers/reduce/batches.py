"""How many samples each backward pass learns from."""

import math
from itertools import takewhile

import pandas as pd

from mlprobe.analyzers.reduce.loops import Loop
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.reduce.step_loop import MOST, LoopEvidence
from mlprobe.analyzers.vocabulary import Section

_MODULE_CALL = "_wrapped_call_impl"


def samples_per_pass(
    sizes: pd.Series, process: Process, loops: list[Loop], evidence: LoopEvidence
) -> float | None:
    """`sizes` are of the batches that were seen. `None` unless each has one backward pass."""
    if sizes.empty or has_other_passes(process) or len(_backward_lines(process)) > 1:
        return None
    if any(_only_calls_the_model(loop, evidence) for loop in loops):
        return None
    usual = int(sizes.mode().iloc[-1])
    if (sizes == usual).mean() >= MOST:
        return _mean_batch(process, usual) or usual
    return _mean_batch(process, int(sizes.max())) or float(sizes.mean())


def has_other_passes(process: Process) -> bool:
    """PyTorch also counts each `autograd.grad`, and the passes within a re-entrant checkpoint."""
    for stack, _ in process.code.stack_seconds():
        entries = [frame.function for frame in stack.frames if _enters_autograd(frame)]
        if len(entries) > 1 or "grad" in entries:
            return True
    return False


def _backward_lines(process: Process) -> set[tuple[Frame, ...]]:
    """The user's lines that start a backward pass. Two of them may share a batch."""
    lines = set()
    for stack, _ in process.code.stack_seconds():
        if any(map(_enters_autograd, stack.frames)):
            callers = takewhile(lambda frame: not _enters_autograd(frame), stack.frames)
            lines.add(tuple(frame for frame in callers if frame.users)[-1:])
    return lines


def _enters_autograd(frame: Frame) -> bool:
    return frame.module == "torch.autograd" and frame.function in ("backward", "grad")


def _only_calls_the_model(loop: Loop, evidence: LoopEvidence) -> bool:
    """As the loop over an episode does, whose many calls then share one backward pass."""

    def trains_forward(stack: Stack) -> bool:
        return bool(stack.inside and stack.inside.grad and stack.section is Section.FORWARD)

    def is_backward(stack: Stack) -> bool:
        return stack.section is Section.BACKWARD

    if any(frame.function == _MODULE_CALL for frame in loop.stack.frames):
        return False  # the model's own, as over its layers
    if evidence.seconds(None, is_backward) and not evidence.seconds(loop, is_backward):
        return 2 * evidence.seconds(loop, trains_forward) > evidence.seconds(None, trains_forward)
    return any(_only_calls_the_model(child, evidence) for child in loop.children)


def _mean_batch(process: Process, size: int) -> float | None:
    """Of the loader that makes batches of this size, whose last in an epoch may be short."""
    loaders: dict[int, dict[str, object]] = {}
    for setting in process.settings:
        if setting.owner == "DataLoader":
            loaders.setdefault(setting.instance, {})[setting.name] = setting.value
    fitting = [loader for loader in loaders.values() if loader.get("batch_size") == size]
    # Evaluation often has the same batch size, and a smaller data set.
    lengths = [
        (length, one) for one in fitting if isinstance(length := one.get("dataset_length"), int)
    ]
    if not lengths:
        return None
    length, loader = max(lengths, key=lambda pair: pair[0])
    replicas = loader.get("sampler_replicas")
    length = math.ceil(length / replicas) if isinstance(replicas, int) else length
    if loader.get("drop_last") or not length:
        return size
    return length / math.ceil(length / size)
