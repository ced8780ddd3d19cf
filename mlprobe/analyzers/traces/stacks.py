"""A trace's call paths as the `Stack`s that a recording has, so that the same rules read both."""

import re
from functools import lru_cache
from itertools import groupby

from mlprobe.analyzers import platforms
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Tag
from mlprobe.analyzers.reduce import sections
from mlprobe.analyzers.reduce.stacks import OPERATOR, UNSEEN, Frame, Label, Stack
from mlprobe.analyzers.traces.looks import CallPath
from mlprobe.analyzers.vocabulary import Activity, Section
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import ON_GPU, OPERATORS, EventKind, is_float32_product

_FUNCTION = re.compile(r"(.*)\((\d+)\): (.*)")
_FETCHER = "torch/utils/data/_utils/fetch.py"
# The ranges that PyTorch marks by itself. Any other is the user's `record_function`.
_PYTORCHS_RANGE = re.compile(
    r"(Distributed|FullySharded)?DataParallel\.|FSDP::|Optimizer\.|Torch-?Compiled|TorchDynamo"
    r"|enumerate\(|Compiled(Fx|Function)|## Call"
)
_SECTIONS = {
    EventKind.COMPILATION: Section.COMPILATION,
    EventKind.BACKWARD: Section.BACKWARD,
    EventKind.INPUT: Section.DATA,
    EventKind.MODULE: Section.FORWARD,
    EventKind.OPTIMIZER: Section.OPTIMIZER,
}
# They repeat what the events around them say.
_UNSHOWN = (
    EventKind.STEP,
    EventKind.LAUNCH,
    EventKind.ENQUEUE,
    EventKind.COLLECTIVE_CALL,
    EventKind.COLLECTIVE,
    EventKind.COLLECTIVE_KERNEL,
)
# Time between events has no event to name it.
_GAPS = {
    Part.LAUNCHES: "(the GPU waits for a launch)",
    Part.PYTHON: "(Python between operators)",
    Part.UNSEEN: "(outside any operator)",
}
_COMPUTES = Label(Activity.COMPUTE, None, FrameKind.WORK)
_LABELS = {
    Part.INPUT: Label(Activity.INPUT, None, FrameKind.WORK),
    Part.TRANSFER: Label(Activity.PARAMETER_EXCHANGE, None, FrameKind.COLLECTIVE),
    Part.WAIT: Label(Activity.PARAMETER_EXCHANGE, None, FrameKind.COLLECTIVE),
    Part.COLLECTIVES: Label(Activity.PARAMETER_EXCHANGE, None, FrameKind.EXCHANGE),
    Part.SLEEP: Label(Activity.IDLE, None, FrameKind.SLEEP),
    Part.UNSEEN: UNSEEN,
}


def stack_of(path: CallPath, sees_modules: bool) -> Stack:
    frames = _frames(path)
    label = _LABELS.get(path.part, _COMPUTES)
    if path.operation == "all_to_all":
        label = label._replace(activity=Activity.SHUFFLE)
    # Only where the trace names the modules can an operator be known to lie outside the model.
    may_lie_outside = path.part is Part.UNSEEN or (path.part is Part.OPERATORS and sees_modules)
    return Stack(
        frames,
        label,
        Period.ANY if may_lie_outside else Period.STEP,
        tags=frozenset(_tags(path)),
        site=tuple(frame for frame in frames if frame.users)[-2:],
        section=sections.first_of(Section.OTHER, *(_section(*event) for event in path.events)),
    )


def _frames(path: CallPath) -> tuple[Frame, ...]:
    """Of operators within operators, it keeps the outermost and the innermost."""
    frames: list[Frame | None] = []
    if path.events and path.events[0][0] in ON_GPU:
        frames.append(_named("(no launch in the trace)", EventKind.ANNOTATION))
    shown = (event for event in path.events if event[0] not in _UNSHOWN)
    for is_operator, run in groupby(shown, lambda event: event[0] is EventKind.TENSOR_OPERATOR):
        events = list(run)
        frames += (_frame(*event) for event in ([events[0], events[-1]] if is_operator else events))
    if path.operation:
        frames.append(_named(path.operation, EventKind.COLLECTIVE))
    if path.part in _GAPS:
        frames.append(_named(_GAPS[path.part], EventKind.ANNOTATION))
    return tuple(frame for frame, _ in groupby(filter(None, frames)))


@lru_cache(maxsize=1 << 16)
def _frame(kind: EventKind, name: str) -> Frame | None:
    """A library's Python functions are left out."""
    if function := _FUNCTION.fullmatch(name) if kind is EventKind.FUNCTION else None:
        file, line, called = function.groups()
        if file.endswith(_FETCHER):  # what it calls shows how the data set is read
            return Frame(called, "", 0, "", "torch.utils.data._utils.fetch", "torch", users=False)
        package = file.partition("/")[0].removesuffix(".py")
        if package in platforms.PACKAGES:
            return None
        return Frame(called, file, int(line), "", package, package, users=True)
    if kind is EventKind.BACKWARD:
        return _named("backward", EventKind.ANNOTATION)
    if kind is EventKind.INPUT and name.startswith("enumerate("):
        return _named(name.partition("#")[0], kind)
    if kind is EventKind.INPUT and _FUNCTION.fullmatch(name):
        return None
    if kind in (EventKind.ANNOTATION, EventKind.INPUT) and not _PYTORCHS_RANGE.match(name):
        return Frame(name, "", 0, "", "", "", users=True)
    return _named(name.removeprefix("void ").removeprefix("nn.Module: "), kind)


def _named(name: str, kind: EventKind) -> Frame:
    is_operator = kind in (*OPERATORS, EventKind.COLLECTIVE)
    return Frame(name, "", 0, "", OPERATOR if is_operator else "", "torch", users=False)


@lru_cache(maxsize=1 << 16)
def _section(kind: EventKind, name: str) -> Section:
    if kind not in (EventKind.ANNOTATION, EventKind.FUNCTION):
        return _SECTIONS.get(kind, Section.OTHER)
    is_forward = sections.of_name(name.rpartition(": ")[2]) is Section.FORWARD
    return Section.FORWARD if is_forward else Section.OTHER


def _tags(path: CallPath) -> set[Tag]:
    names = [name for _, name in path.events]
    leaf = names[-1] if names else ""
    match path.part:
        case Part.LAUNCHES | Part.PYTHON:
            return {Tag.DISPATCHES}
        case Part.OPERATORS:
            return {Tag.HOST_OPERATOR}
        case Part.SYNC:
            return {Tag.WAITS_FOR_GPU}
        case Part.COPIES if "aten::_local_scalar_dense" in names:  # as in `.item()`
            return {Tag.WAITS_FOR_GPU}
        case Part.COPIES:
            return {Tag.COPIES_FROM_GPU if re.search("DtoH|ToHost", leaf) else Tag.COPIES_TO_GPU}
        case Part.KERNELS if is_float32_product(leaf):
            return {Tag.FULL_PRECISION}
    tags = set()
    if (path.element_bytes or 0) >= 4:
        tags.add(Tag.FULL_PRECISION)
    if path.operation == "all_gather" and any(re.match("FSDP|FullySharded", n) for n in names):
        tags.add(Tag.GATHERS_PARAMETERS)
    return tags
