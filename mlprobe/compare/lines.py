"""Which line of one run is which line of another, when the source was edited in between."""

from collections import defaultdict
from itertools import product
from typing import Any

from mlprobe.analyzers.summary import Line


def same_lines(old: list[Line], new: list[Line]) -> dict[int, int]:
    """For each index in `new` whose line is also in `old`, its index there.

    A line is known by its text, because an edit above it changes its number. Lines with the same
    text are told apart by their files, and by how far their neighbours have moved.
    """
    was, now = _by_text(old), _by_text(new)
    shared = [(now[text], was[text]) for text in now if text in was]
    anchors = [(old[olds[0]], new[news[0]]) for news, olds in shared if len(news) == len(olds) == 1]

    def distance(pair: tuple[int, int]) -> tuple[bool, bool, int]:
        line, earlier = new[pair[0]], old[pair[1]]
        expected = earlier.line + _shift_near(earlier, anchors)
        return _name(line) != _name(earlier), line.file != earlier.file, abs(line.line - expected)

    same: dict[int, int] = {}
    for news, olds in shared:
        if [_name(new[index]) for index in news] == [_name(old[index]) for index in olds]:
            same.update(zip(news, olds, strict=True))
            continue
        for index, earlier in sorted(product(news, olds), key=distance):
            if index not in same and earlier not in same.values():
                same[index] = earlier

    # One that was edited in place is still the same line.
    gone = {_place(line): index for index, line in enumerate(old) if index not in same.values()}
    for index, line in enumerate(new):
        if index not in same and _place(line) in gone:
            same[index] = gone.pop(_place(line))
    return same


def _by_text(lines: list[Line]) -> dict[Any, list[int]]:
    """The indexes of the lines that have each text, in the order of the source."""
    indexes = defaultdict(list)
    for index, line in sorted(enumerate(lines), key=lambda pair: (pair[1].file, pair[1].line)):
        indexes[line.function, line.source or _place(line)].append(index)
    return dict(indexes)


def _shift_near(line: Line, anchors: list[tuple[Line, Line]]) -> int:
    """How far the nearest line of its file has moved, of those that have no double."""
    near = [
        (abs(was.line - line.line), now.line - was.line)
        for was, now in anchors
        if was.file == line.file
    ]
    return min(near)[1] if near else 0


def _name(line: Line) -> str:
    return line.file.rpartition("/")[2]


def _place(line: Line) -> tuple[str, str, int]:
    return _name(line), line.function, line.line
