"""What each stack means: its activity, how it behaves, and whose code it is."""

import re
import sys
from dataclasses import replace
from typing import NamedTuple

from mlprobe.analyzers import platforms
from mlprobe.analyzers.platforms import jvm, rules
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Rule, Tag
from mlprobe.analyzers.reduce import sections
from mlprobe.analyzers.reduce.inside import Inside, insides_of
from mlprobe.analyzers.vocabulary import EXCHANGES, Activity, Role, Section, place_of
from mlprobe.recording.reader import Recording

# Installed, or made up as the program ran.
_LIBRARY_FILE = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3|\.(zip|egg)/|/torchinductor_"
    r"|/__autograph_generated_|^<(?!string|stdin|ipy|dynamic-code)"
)
_CONSOLE_SCRIPT = re.compile(r"sys\.exit\([\w.]+\(\)\)")
# Waits are built from one another, and the outermost says best what is waited for.
_SPECIFIC_WAITS = {
    FrameKind.CALL,
    FrameKind.QUEUE,
    FrameKind.JOIN,
    FrameKind.EXCHANGE,
    FrameKind.COLLECTIVE,
    FrameKind.DELEGATES,
}

# The module of a frame that is a profiler trace's operator or collective.
OPERATOR = "<operator>"


class Frame(NamedTuple):
    function: str
    file: str
    line: int
    source: str
    module: str
    package: str  # empty for Python's standard library
    users: bool  # the user's own code, as opposed to a library's

    @property
    def place(self) -> str:
        return place_of(self.file, self.line, self.function)

    @property
    def in_jvm(self) -> bool:
        return self.file.startswith("jvm:")


class Label(NamedTuple):
    """All that the ledger needs to know of a stack."""

    activity: Activity
    enclosing: Activity | None  # such as the shuffle around some serialization
    kind: FrameKind


UNSEEN = Label(Activity.UNKNOWN, None, FrameKind.UNSEEN)
_PLAIN = Label(Activity.COMPUTE, None, FrameKind.WORK)


class Stack(NamedTuple):
    frames: tuple[Frame, ...] = ()  # outermost first
    label: Label = _PLAIN
    period: Period = Period.ANY
    role: Role | None = None
    tags: frozenset[Tag] = frozenset()
    # The innermost two frames of the user's. Workers that share these run the same code.
    site: tuple[Frame, ...] = ()
    section: Section = Section.OTHER
    inside: Inside | None = None


def interpret(recording: Recording) -> list[Stack]:
    """The recording's stacks, by serial number, each as it reads when it is a whole sample."""
    sources = {frame: (text, calls) for frame, text, calls in recording["sources"].to_numpy()}
    frames, frame_rules, call_rules, with_buffer = {}, {}, {}, set()
    by_rule, by_call = {}, {}
    for serial, function, file, module, line in recording["frames"].to_numpy():
        text, calls = sources.get(serial, ("", []))
        frames[serial] = _frame(function, file, module, line, text)
        name = f"{module}.{function.rpartition('.')[2]}"
        frame_rules[serial] = platforms.frame_rule(name)
        call_rules[serial] = platforms.line_rules(text, calls)
        by_rule[serial] = platforms.section_of(name)
        by_call[serial] = sections.first_of(Section.OTHER, *map(platforms.section_of, calls))
        if "io.BytesIO" in calls:
            with_buffer.add((file, line))
    tree = recording["stacks"][["parent", "frame"]].to_numpy().tolist()
    programs = _installed_programs(frames, tree)
    frames |= {n: f._replace(users=True) for n, f in frames.items() if f.package in programs}

    inner: list[Stack] = []
    whole: list[Stack] = []
    firsts: dict[tuple[int, int], int] = {}
    for number, (parent, serial) in enumerate(tree):
        # Stacks that differ only in what was inside them share one tuple of frames.
        if (first := firsts.setdefault((parent, serial), number)) != number:
            inner.append(inner[first])
            whole.append(whole[first])
            continue
        caller, rule = inner[parent] if parent >= 0 else Stack(), frame_rules[serial]
        stack = _enter(caller, frames[serial])
        if rule and rule.tag is Tag.MODEL_FILE and parent >= 0:
            in_memory = (caller.frames[-1].file, caller.frames[-1].line) in with_buffer
            rule = rules.serializes("") if in_memory else rule
        inner.append(_apply(stack, rule) if rule else stack)
        whole.append(_apply_calls(inner[-1], call_rules[serial]))
    ends = [
        sections.PathEnd(
            parent,
            serial,
            (frame.file, frame.function) if (frame := frames[serial]).users else None,
            by_rule[serial],
            by_call[serial],
            stack.label.activity,
            stack.label.kind,
        )
        for (parent, serial), stack in zip(tree, whole, strict=True)
    ]
    marked = zip(whole, sections.sections_of(ends), strict=True)
    insides = insides_of(recording)
    return [
        stack._replace(section=section, inside=insides.get(serial))
        for serial, (stack, section) in enumerate(marked)
    ]


def _frame(function: str, file: str, module: str, line: int, text: str) -> Frame:
    if file.startswith("jvm:"):
        library = platforms.matches(jvm.LIBRARY_CLASSES, module)
        return Frame(
            function, file, line, text, module, ".".join(module.split(".")[:3]), not library
        )
    package = module.partition(".")[0]
    library = bool(_LIBRARY_FILE.search(file))
    # Neither the script that pip writes for a command, nor a dataclass's methods, is anybody's.
    written_for_it = not file.endswith(".py") and _CONSOLE_SCRIPT.fullmatch(text)
    generated = file == "<string>" and function != "<module>" and not text
    if written_for_it or generated or (library and package in sys.stdlib_module_names):
        return Frame(function, file, line, text, module, "", False)
    return Frame(function, file, line, text, module, package, not library)


def _installed_programs(frames: dict[int, Frame], tree: list[list[int]]) -> set[str]:
    """The installed packages that processes were started to run. They are the user's code too,
    unless they go on to call code that is not installed, as a framework does."""
    entries: list[Frame | None] = []
    frameworks = set(platforms.PACKAGES)
    for parent, serial in tree:
        frame, entry = frames[serial], entries[parent] if parent >= 0 else None
        if entry and frame.users:
            frameworks.add(entry.package)
        starts_thread = frame.file.endswith("/threading.py")
        entries.append(entry or (frame if frame.package or starts_thread else None))
    # A JVM's libraries are known by their names, whichever of them a thread starts in.
    installed = (entry for entry in entries if entry and not entry.users and not entry.in_jvm)
    return {entry.package for entry in installed} - frameworks - {""}


def _enter(parent: Stack, frame: Frame) -> Stack:
    frames = (*parent.frames, frame)
    if not frame.users:
        return Stack(frames, *parent[1:])
    # A framework that calls the user's code back has stopped waiting, exchanging or importing.
    label = parent.label
    if label.activity in EXCHANGES:
        label = _PLAIN
    elif label.kind is not FrameKind.CODEC:
        label = label._replace(kind=FrameKind.WORK)
    period = Period.ANY if parent.period is Period.STARTUP else parent.period
    return Stack(frames, label, period, parent.role, parent.tags, (*parent.site[-1:], frame))


def _apply(stack: Stack, rule: Rule) -> Stack:
    if rule.tag is Tag.FORKED:
        return Stack(stack.frames)
    # Setting up may run a step's code, and a step may import or connect.
    settled = Period.ANY not in (stack.period, rule.period) or stack.label.kind is FrameKind.CALL
    return stack._replace(
        label=_nest(stack.label, rule),
        period=stack.period if settled else rule.period or stack.period,
        role=rule.role or stack.role,
        tags=stack.tags | {rule.tag} if rule.tag else stack.tags,
    )


def _nest(outer: Label, rule: Rule) -> Label:
    """The innermost known frame wins, except where it is only the outer activity's means."""
    inner, kind = rule.activity, rule.kind or outer.kind
    waits = kind in (FrameKind.WAIT, FrameKind.SLEEP) and outer.kind in _SPECIFIC_WAITS
    if waits or (outer.kind is FrameKind.CALL and kind is not FrameKind.CODEC):
        kind = outer.kind
    if inner is Activity.COMPUTE:
        for_codec = outer.kind is FrameKind.CODEC and rule.period is not Period.STARTUP
        return outer if for_codec else Label(inner, None, kind)
    # Tensors are pickled through torch.save, and messages are read like files.
    by_file = inner in (Activity.CHECKPOINT, Activity.INPUT) and outer.activity != Activity.COMPUTE
    if not inner or by_file or outer.activity in (inner, Activity.CHECKPOINT):
        return outer._replace(kind=kind)
    if inner is Activity.SHUFFLE and outer.kind is FrameKind.CODEC:  # it writes the shuffle's file
        return outer._replace(enclosing=inner)
    if inner is Activity.PARAMETER_EXCHANGE:
        around = (a for a in (Activity.INPUT, Activity.SHUFFLE) if a in outer[:2])
        return Label(next(around, inner), None, kind)
    beneath = inner is Activity.SERIALIZATION and outer.activity is not Activity.COMPUTE
    return Label(inner, outer.activity if beneath else None, kind)


def _apply_calls(stack: Stack, called: list[Rule]) -> Stack:
    """A line can make several calls. The kernel will say how its time divides."""
    by_kind = {rule.kind: rule for rule in called}
    codec = by_kind.get(FrameKind.CODEC)
    if codec and by_kind.keys() & {FrameKind.EXCHANGE, FrameKind.COLLECTIVE}:
        return _apply(stack, replace(codec, kind=FrameKind.CODEC_AND_EXCHANGE))
    # Inside a known exchange, such as a collective, the send or wait at the bottom adds nothing.
    if not called or (not codec and stack.label.kind in _SPECIFIC_WAITS):
        return stack
    return _apply(stack, min(called, key=lambda rule: rule.kind.value if rule.kind else 0))
