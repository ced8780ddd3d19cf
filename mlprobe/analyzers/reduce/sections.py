"""Which part of the training loop a call path is in, from what the path does.

The framework's frames say most of it. A function's name is only a hint, and counts where what the
function was seen to do bears it out. `evaluation.py` adds what takes the order of the samples.
"""

import functools
import re
from collections import defaultdict
from typing import NamedTuple

from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.vocabulary import Activity, Section

# What people call their own functions.
_NAMED = {
    Section.CHECKPOINT: r"save(_\w+)?|\w*checkpoint",
    Section.DATA: r"\w*(get|next|make|load|sample|fetch|read)_?(batch|data|sample)\w*|\w*collate\w*"
    r"|__getitems?__|(augment|preprocess|tokeniz)\w*",
    Section.LOGGING: r"(log|report)(_\w+)?",
    Section.FORWARD: r"forward|loss_fn|compute_loss",
}
# Saving and logging send something out of the process. A logarithm and a recomputed layer do not.
_WRITING = (Section.CHECKPOINT, Section.LOGGING)
_WRITES = (FrameKind.FILE, FrameKind.CODEC, FrameKind.CALL)
_OF_ACTIVITY = {Activity.INPUT: Section.DATA, Activity.CHECKPOINT: Section.CHECKPOINT}
_ORDER = {section: place for place, section in enumerate(Section)}
TRAINING = (Section.BACKWARD, Section.OPTIMIZER)


class PathEnd(NamedTuple):
    """The innermost frame of one call path."""

    parent: int  # the number of the path that calls it, or -1
    frame: int
    function: tuple[str, str] | None  # its file and name, if it is the user's
    by_rule: Section  # what the frame itself marks
    by_call: Section  # what the calls on its line mark
    activity: Activity
    kind: FrameKind


@functools.cache
def first_of(*sections: Section) -> Section:
    """One section runs another's code, as evaluation runs the forward pass. The enum's order is
    that in which they prevail."""
    return min(sections, key=_ORDER.__getitem__)


def sections_of(paths: list[PathEnd]) -> list[Section]:
    """For each path. A path comes after the one that calls it."""
    named = _named_functions(paths)
    whole: list[Section] = []
    lines: list[int] = []  # the innermost frame of the user's
    # What each line of the user's calls. It is the same for every path through the line, so it
    # leaves out the sections that the line's callers are in.
    below_line: list[Section] = []
    calls: defaultdict[int, set[Section]] = defaultdict(set)
    for path in paths:
        has_caller = path.parent >= 0
        inherited = whole[path.parent] if has_caller else Section.OTHER
        whole.append(first_of(inherited, named.get(path.function, Section.OTHER), path.by_rule))
        if path.function or not has_caller:
            lines.append(path.frame if path.function else -1)
            below_line.append(Section.OTHER)
        else:
            lines.append(lines[path.parent])
            below_line.append(first_of(below_line[path.parent], path.by_rule))
            calls[lines[-1]].add(below_line[-1])

    sections = []
    for path, section, line in zip(paths, whole, lines, strict=True):
        if section is Section.OTHER and line >= 0:
            section = _rest_of_line(calls[line], in_library=path.frame != line)
        by_activity = _OF_ACTIVITY.get(path.activity, Section.OTHER)
        sections.append(first_of(section, path.by_call, by_activity))
    return sections


def _rest_of_line(called: set[Section], in_library: bool) -> Section:
    """What is left of a line such as `model(x).mean()` goes with the one thing that it calls."""
    called = called - {Section.OTHER, Section.COMPILATION}
    # But what is left of `fit(...)` is training, whatever else that does.
    if len(called) != 1 or (in_library and not called <= {Section.FORWARD, *TRAINING}):
        return Section.OTHER
    return next(iter(called))


def _named_functions(paths: list[PathEnd]) -> dict[tuple[str, str] | None, Section]:
    """The user's functions that do what their names say."""
    trains = [path.by_rule in TRAINING for path in paths]
    writes = [
        path.kind in _WRITES or Section.LOGGING in (path.by_rule, path.by_call) for path in paths
    ]
    for number in reversed(range(len(paths))):
        if (parent := paths[number].parent) >= 0:
            trains[parent] |= trains[number]
            writes[parent] |= writes[number]
    training = {path.function for path, does in zip(paths, trains, strict=True) if does}
    writing = {path.function for path, does in zip(paths, writes, strict=True) if does}
    named: dict[tuple[str, str] | None, Section] = {}
    for function in filter(None, {path.function for path in paths} - training):
        section = of_name(function[1])
        if section not in _WRITING or function in writing:
            named[function] = section
    return named


def of_name(function: str) -> Section:
    name = function.rpartition(".")[2].lower()
    return next((s for s, names in _NAMED.items() if re.fullmatch(names, name)), Section.OTHER)
