"""The story as labelled rows of terminal text."""

from itertools import accumulate, cycle
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from mlprobe.analyzers.summary import Summary
from mlprobe.errors import printable
from mlprobe.units import percent
from mlprobe.views.live.glyphs import Glyphs
from mlprobe.views.palette import CAUSE_COLOURS, name_of
from mlprobe.views.wording import phrases
from mlprobe.views.wording.story import Story

LABEL_WIDTH = 7
_LABEL_STYLES = {"Do": "bold green", "Gain": "bold green", "Doubt": "bold yellow"}
# With less room than this beside its legend, the bar gets a row of its own.
_SHORTEST_BAR = 20


class Row(NamedTuple):
    part: str
    label: str
    text: Text

    def lines(self, console: Console, width: int) -> list[Text]:
        label = Text(self.label.ljust(LABEL_WIDTH), _LABEL_STYLES.get(self.label, "bold cyan"))
        first, *rest = self.text.wrap(console, max(width - LABEL_WIDTH, 1))
        indent = Text(" " * LABEL_WIDTH)
        return [Text.assemble(label, first), *(indent + line for line in rest)]


def plain(text: object, style: str = "") -> Text:
    """The job's own words go through this, so that they are never markup or escape codes."""
    return Text(printable(str(text)), style)


def story_rows(summary: Summary, story: Story, console: Console, width: int) -> list[Row]:
    """In the order of the four questions. `width` is that of a row with its label."""
    verdict = summary.verdict
    room = width - LABEL_WIDTH
    style = "bold red" if phrases.killed(summary) else ""
    found = story.found and plain(story.found.message, style)
    what_ifs = story.what_ifs and _facts(story.what_ifs[:3], room)
    rows = [
        ("found", "Killed", phrases.killed(summary) and found),
        ("speed", "Speed", story.speed and _facts(story.speed, room)),
        ("spark", "Spark", story.spark and plain(story.spark)),
        ("headline", "Bytes" if summary.is_capture else "Cause", plain(verdict.headline, "bold")),
        *(("bar", "", row) for row in _bar(story.causes, Glyphs.of(console), room)),
        ("bridge", "", verdict.bridge and plain(verdict.bridge)),
        ("found", "", not phrases.killed(summary) and found),
        ("advice", "Do", story.advice and plain(story.advice)),
        ("gain", "Gain", plain(story.gain) if story.gain else what_ifs),
        ("what_ifs", "Or", story.gain and what_ifs),
        *(("doubts", "" if n else "Doubt", plain(doubt)) for n, doubt in enumerate(story.doubts)),
        *(("evidence", "" if n else "Seen", plain(line)) for n, line in enumerate(story.evidence)),
    ]
    if summary.exit_code or summary.restarts:  # the headline says so, and must come first
        rows.sort(key=lambda row: row[1] != "Killed" and row[0] not in ("headline", "bar"))
    return [Row(part, label, text) for part, label, text in rows if isinstance(text, Text)]


def fact_rows(by_label: dict[str, list[str]], width: int) -> list[Row]:
    room = width - LABEL_WIDTH
    return [Row(key.lower(), key, _facts(some, room)) for key, some in by_label.items() if some]


def _facts(some: list[str], width: int) -> Text:
    """The first, and as many more as fit on its row."""
    row = plain(some[0])
    for fact in map(plain, some[1:]):
        if row.cell_len + fact.cell_len + 3 <= width:
            row += Text(" · ") + fact
    return row


def _bar(causes: dict[Any, float], glyphs: Glyphs, width: int) -> list[Text]:
    if not causes:
        return []
    fills = {key: Text(fill, CAUSE_COLOURS[key]) for key, fill in zip(causes, cycle(glyphs.fills))}
    legend = Text("  ").join(
        Text.assemble(fills[key], (f" {name_of(key)} {percent(share)}", "" if place else "bold"))
        for place, (key, share) in enumerate(causes.items())
    )
    beside = width - legend.cell_len - 2
    length, bar = beside if beside >= _SHORTEST_BAR else width, Text()
    for fill, total in zip(fills.values(), accumulate(causes.values()), strict=True):
        bar.append(fill.plain * (min(round(total * length), length) - len(bar)), fill.style)
    return [Text.assemble(bar, "  ", legend)] if beside >= _SHORTEST_BAR else [bar, legend]
