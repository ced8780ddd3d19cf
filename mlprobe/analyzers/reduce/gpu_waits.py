"""Whether a stack of a job on a GPU is waiting for that GPU."""

from itertools import takewhile

from mlprobe.analyzers.platforms.gpu_calls import Transfer, transfer_of
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import Activity, Section

_TRACED = {
    Tag.WAITS_FOR_GPU: Transfer.SYNC,
    Tag.COPIES_TO_GPU: Transfer.TO_DEVICE,
    Tag.COPIES_FROM_GPU: Transfer.TO_HOST,
}


def transfer_in(stack: Stack) -> Transfer | None:
    # A dataset's own `.item()` is of a tensor on the CPU, and a checkpoint's copies are its cost.
    accounted = stack.section in (Section.CHECKPOINT, Section.COMPILATION)
    if not stack.frames or accounted or stack.label.activity is Activity.INPUT:
        return None
    for tag in stack.tags & _TRACED.keys():
        return _TRACED[tag]
    beneath = takewhile(lambda frame: not frame.users, reversed(stack.frames))
    functions = tuple(f"{frame.module}.{frame.function.rpartition('.')[2]}" for frame in beneath)
    return transfer_of(functions, stack.frames[-1].source)
