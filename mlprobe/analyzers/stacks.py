"""What each stack means: its activity, how it behaves, and whose code it is."""

import re
from dataclasses import replace
from typing import NamedTuple

from mlprobe.analyzers import platforms
from mlprobe.analyzers.platforms.rules import Kind, Rule
from mlprobe.analyzers.vocabulary import EXCHANGES
from mlprobe.recording.reader import Recording

_LIBRARY_FILE = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3|\.(zip|egg)/|^<frozen "
    r"|^jvm:(java|javax|jdk|sun|scala|io\.netty|py4j|net\.jpountz|net\.razorvine|org\.(apache|sparkproject|json4s|codehaus|xerial)|com\.(esotericsoftware|twitter|fasterxml|google|github\.luben)|breeze|dev\.ludovic)\."
)
# Waits are built from one another, and the outermost says best what is waited for.
_SPECIFIC_WAITS = {Kind.QUEUE, Kind.JOIN, Kind.EXCHANGE, Kind.COLLECTIVE, Kind.DELEGATES}
_TO_OR_FROM_MEMORY = Rule("", "serialization", Kind.CODEC)
_PLAIN_WAITS = {Kind.WAIT, Kind.SLEEP}


class Frame(NamedTuple):
    function: str
    file: str
    line: int
    source: str
    users: bool  # the user's own code, as opposed to a library's


class Label(NamedTuple):
    """All that the ledger needs to know of a stack."""

    activity: str
    enclosing: str  # the activity around it, such as the shuffle around some serialization
    kind: Kind


UNSEEN = Label("unknown", "", Kind.UNSEEN)


_PLAIN = Label("compute", "", Kind.WORK)


class Stack(NamedTuple):
    frames: tuple[Frame, ...] = ()  # outermost first
    label: Label = _PLAIN
    phase: str = ""
    role: str = ""
    tags: frozenset[str] = frozenset()
    # The innermost two frames of the user's. Workers that share these run the same code.
    site: tuple[Frame, ...] = ()


def interpret(recording: Recording) -> list[Stack]:
    """The recording's stacks, by serial number, each as it reads when it is a whole sample."""
    sources = {frame: (text, calls) for frame, text, calls in recording["sources"].to_numpy()}
    frames = {}
    uses_buffer = set()
    for serial, function, file, module, line in recording["frames"].to_numpy():
        text, calls = sources.get(serial, ("", []))
        frame = Frame(function, file, line, text, not _LIBRARY_FILE.search(file))
        rule = platforms.frame_rule(f"{module}.{function.rpartition('.')[2]}")
        frames[serial] = (frame, rule, platforms.line_rules(text, calls))
        if "io.BytesIO" in calls:
            uses_buffer.add(frame)

    inner: list[Stack] = []
    whole: list[Stack] = []
    for _, parent, serial in recording["stacks"].to_numpy():
        frame, rule, call_rules = frames[serial]
        caller = inner[parent] if parent >= 0 else Stack()
        stack = _enter(caller, frame)
        if rule and rule.tag == "model_file" and not uses_buffer.isdisjoint(caller.frames[-1:]):
            rule = _TO_OR_FROM_MEMORY
        inner.append(_apply(stack, rule) if rule else stack)
        whole.append(_apply_calls(inner[-1], call_rules) if call_rules else inner[-1])
    return whole


def _enter(parent: Stack, frame: Frame) -> Stack:
    frames = (*parent.frames, frame)
    if not frame.users:
        return Stack(frames, *parent[1:])
    # A framework that calls the user's code back has stopped waiting, exchanging or importing.
    label = parent.label
    if label.activity in EXCHANGES:
        label = _PLAIN
    elif label.kind is not Kind.CODEC:
        label = label._replace(kind=Kind.WORK)
    phase = "" if parent.phase == "startup" else parent.phase
    return Stack(frames, label, phase, parent.role, parent.tags, (*parent.site[-1:], frame))


def _apply(stack: Stack, rule: Rule) -> Stack:
    phase = stack.phase if rule.phase is None else rule.phase
    # Setting up may run a step's code, and a step may import or connect.
    if stack.phase and rule.phase:
        phase = stack.phase
    return stack._replace(
        label=_nest(stack.label, rule),
        phase=phase,
        role=stack.role if rule.role is None else rule.role,
        tags=stack.tags | {rule.tag} if rule.tag else stack.tags,
    )


def _nest(outer: Label, rule: Rule) -> Label:
    """The innermost known frame wins, except where it is only the outer activity's means."""
    kind = rule.kind or outer.kind
    if kind in _PLAIN_WAITS and outer.kind in _SPECIFIC_WAITS:
        kind = outer.kind
    inner, around = rule.activity, (outer.activity, outer.enclosing)
    if inner == "compute":
        return outer if outer.kind is Kind.CODEC else Label(inner, "", kind)
    if (
        inner in (None, outer.activity)
        or outer.activity == "checkpoint"
        # Tensors are pickled through torch.save, and messages are read like files.
        or (inner in ("checkpoint", "input") and outer.activity != "compute")
    ):
        return outer._replace(kind=kind)
    if (
        inner == "shuffle" and outer.kind is Kind.CODEC
    ):  # a serializer writing to the shuffle's file
        return outer._replace(enclosing=inner)
    if inner == "parameter_exchange" and (means := {"input", "shuffle"}.intersection(around)):
        return Label(min(means), "", kind)
    assert inner
    enclosing = "" if outer.activity in ("compute", "serialization") else outer.activity
    return Label(inner, enclosing if inner == "serialization" else "", kind)


def _apply_calls(stack: Stack, rules: list[Rule]) -> Stack:
    """A line can make several calls. The kernel will say how its time divides."""
    by_kind = {rule.kind: rule for rule in rules}
    codec = by_kind.get(Kind.CODEC)
    if codec and by_kind.keys() & {Kind.EXCHANGE, Kind.COLLECTIVE}:
        return _apply(stack, replace(codec, kind=Kind.CODEC_AND_EXCHANGE))
    # Inside a known exchange, such as a collective, the send or wait at the bottom adds nothing.
    if not codec and stack.label.kind in _SPECIFIC_WAITS:
        return stack
    return _apply(stack, min(rules, key=lambda rule: rule.kind.value if rule.kind else 0))
