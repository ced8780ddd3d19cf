"""A report or a comparison as Markdown, for a pull request or a coding assistant."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from mlprobe.analyzers.summary import Analysis, FindingRow
from mlprobe.analyzers.tables.hot_lines import others_lines, workers_lines
from mlprobe.analyzers.tables.inside import slowest_operators
from mlprobe.compare.comparison import judged
from mlprobe.errors import printable
from mlprobe.units import duration, percent
from mlprobe.views import comparison as comparisons
from mlprobe.views.palette import name_of
from mlprobe.views.wording import inside_phrases, phrases, trace_phrases
from mlprobe.views.wording.story import story_of

_MOST_ROWS = 8
_SMALLEST_SHARE = 0.01
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#!]")


def report(analysis: Analysis) -> str:
    summary = analysis.summary
    story, verdict = story_of(summary), summary.verdict
    blocks = [f"## {_text(verdict.headline)}"]
    blocks += (f"> **{_prose(alert)}**" for alert in story.alerts)
    facts = [f"Command: {_code(shlex.join(analysis.command))}"] if analysis.command else []
    facts += (f"Input: {_code(source)}" for source in analysis.sources)
    facts.append(f"Run: {_text(', '.join(phrases.extent(summary)))}")
    if story.speed:
        facts.append(f"Speed: {_text(', '.join(story.speed))}")
    if story.breakdown:
        axis, shares = story.breakdown
        parts = (f"{name_of(key)} {percent(share)}" for key, share in shares.items())
        facts.append(f"Time by {axis}: {', '.join(parts)}")
    if story.confidence:
        facts.append(
            " ".join([f"Confidence in the cause: {story.confidence}.", *map(_prose, story.doubts)])
        )
    blocks.append(_bullets(facts))

    blocks.append("### What was found" if story.found_nothing else "### What to do")
    if story.finding:
        blocks.append(_prose(story.finding.message))
    blocks += _remedy(story.advice, story.found)
    if story.gain:
        blocks.append(f"**Gain:** {_prose(story.gain)}")
    if story.what_ifs:
        blocks.append(_bullets(map(_text, story.what_ifs)))
    for found, fix in story.others:
        blocks.append(f"### Also: {phrases.title_of(found.kind)}")
        blocks += [_prose(found.message), *_remedy(fix, found)]

    evidence = [verdict.bridge, story.spark, *story.evidence]
    evidence += phrases.cautions(summary, analysis.notes)
    if any(evidence):
        blocks += ["### Evidence", _bullets(map(_prose, filter(None, evidence)))]
    for who, stuck in phrases.stack_groups(story.found.stacks if story.found else []):
        blocks += [f"The stack of {_text(who)}:", _fenced("\n".join(stuck.stack))]
    return _joined([*blocks, *_where(analysis)])


def _remedy(advice: str | None, found: FindingRow | None) -> list[str]:
    if not advice:
        return []
    if not found or not found.remedy:
        return [_prose(advice)]
    about = f"(Remedy `{found.remedy}`, with the effect `{found.effect}`.)"
    return [f"{_prose(advice)} {about}", _fenced(found.change) if found.change else ""]


def _where(analysis: Analysis) -> list[str]:
    summary = analysis.summary

    def line_rows(lines: list[dict[str, Any]], figure: Any) -> list[list[str]]:
        return [
            [
                figure(line),
                _cell(phrases.place(line["file"], line["line"])),
                _cell(line["source"] or line["function"]),
            ]
            for line in lines
            if line["share"] >= _SMALLEST_SHARE
        ]

    lines = line_rows(workers_lines(analysis), lambda line: percent(line["share"]))
    others = line_rows(others_lines(analysis, _MOST_ROWS), lambda line: duration(line["seconds"]))
    operators = [
        [
            percent(share),
            _cell(name),
            _cell(inside_phrases.module_name(largest)),
            _text(inside_phrases.operands(largest)),
        ]
        for name, share, largest in slowest_operators(summary)
        if share >= _SMALLEST_SHARE
    ]
    traced = (summary.trace.kernels or summary.trace.operators) if summary.trace else []
    calls = [[percent(row.share), _cell(trace_phrases.short_name(row.name))] for row in traced]
    stages = [
        [duration(stage.elapsed_s), str(stage.id), _cell(stage.name or "")]
        for stage in sorted(summary.stages, key=lambda stage: -(stage.elapsed_s or 0))
        if stage.elapsed_s
    ]
    return [
        _table("Slowest lines", ["Share", "Line", "Code"], lines),
        _table("Lines of other processes", ["Time", "Line", "Code"], others),
        _table("Slowest operators", ["Share", "Operator", "Mostly in", "Tensors"], operators),
        _table("Slowest in the trace", ["Share", "Name"], calls),
        _table("Longest stages", ["Time", "Stage", "Call"], stages),
    ]


def comparison(compared: dict[str, Any]) -> str:
    change = judged(compared)
    written = comparisons.time_format(change)
    commands = comparisons.commands_of(compared).items()
    facts = [*map(_text, comparisons.facts_of(compared))]
    facts += (f"{title}: {_code(command)}" for title, command in commands)
    blocks = [f"## {_text(compared['headline'])}", _bullets(facts)]
    blocks += (f"> {_prose(note)}" for note in compared["notes"])

    def figures(part: dict[str, Any]) -> list[str]:
        moved = comparisons.signed(part["change_s"], written)
        moved = f"**{moved}**" if part["significant"] else f"{moved} (noise)"
        return [written(part["before_s"]), written(part["after_s"]), moved]

    each = f", for each {change['unit']}" if "unit" in change else ""
    titles = ["Before", "After", "Change"]
    lines = [
        [_cell(phrases.place(line["file"], line["line"])), _cell(line["source"]), *figures(line)]
        for line in comparisons.changed_lines(change)
    ]
    blocks.append(_table(f"Lines that changed{each}", ["Line", "Code", *titles], lines))
    for axis, parts in comparisons.parts_of(change).items():
        rows = [[name_of(key), *figures(part)] for key, part in parts.items()]
        word = comparisons.AXES[axis]
        blocks.append(_table(f"Time by {word}{each}", [word.capitalize(), *titles], rows))
    return _joined(blocks)


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _table(title: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows[:_MOST_ROWS]))
    return f"### {title}\n\n" + "\n".join(lines)


def _text(text: str) -> str:
    """The job's own words must not become markup, or start a list."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    return re.sub(r"^(\d*)([-+.)])(?=\s|$|-)", r"\1\\\2", escaped)


def _prose(text: str) -> str:
    """What stands between backticks is code."""
    pieces = re.split("`([^`]+)`", printable(text))
    first, *rest = pieces
    parts = [_text(first) + (" " if first.endswith(" ") else "")]
    for code, after in zip(rest[::2], rest[1::2], strict=True):
        parts += [_code(code), _MARKUP.sub(r"\\\g<0>", after)]
    return "".join(parts)


def _ticks(text: str, fewest: int) -> str:
    """More of them than any run in the text has."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = printable(text).strip()
    ticks, gap = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}" if text else ""


def _cell(code: str) -> str:
    return _code(code).replace("|", r"\|")


def _fenced(code: str) -> str:
    ticks = _ticks(code, 3)
    return "\n".join([ticks, *map(printable, code.splitlines()), ticks])
