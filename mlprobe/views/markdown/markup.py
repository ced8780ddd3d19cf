"""Markdown's syntax, in which the job's own words stay text."""

import re
from collections.abc import Iterable, Sequence

from mlprobe.errors import printable

MOST_ROWS = 8
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#!]")


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def table(title: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows[:MOST_ROWS]))
    return f"### {title}\n\n" + "\n".join(lines)


def text(words: str) -> str:
    """The job's own words must not become markup, or start a list."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(words).strip())
    return re.sub(r"^(\d*)([-+.)])(?=\s|$|-)", r"\1\\\2", escaped)


def prose(words: str) -> str:
    """What stands between backticks is code."""
    pieces = re.split("`([^`]+)`", printable(words))
    first, *rest = pieces
    parts = [text(first) + (" " if first.endswith(" ") else "")]
    for quoted, after in zip(rest[::2], rest[1::2], strict=True):
        parts += [code(quoted), _MARKUP.sub(r"\\\g<0>", after)]
    return "".join(parts)


def _ticks(text: str, fewest: int) -> str:
    """More of them than any run in the text has."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = printable(text).strip()
    ticks, gap = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}" if text else ""


def cell(source: str) -> str:
    return code(source).replace("|", r"\|")


def fenced(source: str) -> str:
    ticks = _ticks(source, 3)
    return "\n".join([ticks, *map(printable, source.splitlines()), ticks])
