"""The story as labelled rows of terminal text."""

from collections.abc import Iterable
from itertools import accumulate, cycle
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.tables.breakdown import Breakdown
from mlprobe.errors import printable
from mlprobe.units import percent
from mlprobe.views.live.glyphs import Glyphs
from mlprobe.views.palette import AXIS_COLOURS, name_of
from mlprobe.views.wording.story import Story

LABEL_WIDTH = 7
_LABEL_STYLES = {
    "Alert": "bold red",
    "Do": "bold green",
    "Gain": "bold green",
    "Doubt": "bold yellow",
}
CONFIDENCE_STYLES = {"high": "green", "medium": "yellow", "low": "red"}
# With less room than this beside its legend, the bar gets a row of its own.
_SHORTEST_BAR = 20
# A smaller part is named only if the legend still fits one row.
_ALWAYS_NAMED = 0.1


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
    """Trouble first, and then the four answers. `width` is that of a row with its label."""
    verdict, room = summary.verdict, width - LABEL_WIDTH
    rows = [Row("alerts", "Alert", plain(alert, "bold red")) for alert in story.alerts]
    headline = plain(verdict.headline, "bold red" if story.went_wrong else "bold")
    if story.confidence:
        sure = f" ({story.confidence} confidence)"
        headline = Text.assemble(headline, (sure, CONFIDENCE_STYLES[story.confidence]))
    speed = [Row("speed", "Speed", _facts(story.speed, room))] if story.speed else []
    if story.spark:
        speed.append(Row("spark", "Spark", plain(story.spark)))
    if story.went_wrong:
        rows.append(Row("headline", "Alert", headline))
    else:
        rows += [*speed, Row("headline", "Bytes" if summary.is_capture else "Cause", headline)]
    if verdict.bridge:
        rows.append(Row("bridge", "", plain(verdict.bridge)))
    if story.breakdown:
        rows += _labelled("bar", "Time", _bar(story.breakdown, Glyphs.of(console), room))
    rows += _labelled("doubts", "Doubt", map(plain, story.doubts))
    if story.finding:
        rows.append(Row("found", "Found", plain(story.finding.message)))
    if story.advice:
        rows.append(Row("advice", "Found" if story.found_nothing else "Do", plain(story.advice)))
    if story.gain:
        rows.append(Row("gain", "Gain", plain(story.gain)))
    if story.what_ifs:
        what_ifs = _facts(story.what_ifs[:3], room)
        rows.append(
            Row("what_ifs", "Or", what_ifs) if story.gain else Row("gain", "Gain", what_ifs)
        )
    if story.went_wrong:
        rows += speed
    return rows + _labelled("evidence", "Seen", map(plain, story.evidence))


def _labelled(part: str, label: str, texts: Iterable[Text]) -> list[Row]:
    return [Row(part, "" if place else label, text) for place, text in enumerate(texts)]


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


def _bar(breakdown: Breakdown, glyphs: Glyphs, width: int) -> list[Text]:
    axis, shares = breakdown
    colours = AXIS_COLOURS[axis]
    fills = {key: Text(fill, colours[key]) for key, fill in zip(shares, cycle(glyphs.fills))}
    legend = Text.assemble((f"by {axis}:", "dim"))
    for key, share in shares.items():
        part = Text.assemble(" ", fills[key], f" {name_of(key)} {percent(share)} ")
        if legend.cell_len + part.cell_len <= width + 1 or share >= _ALWAYS_NAMED:
            legend += part
    legend.rstrip()
    beside = width - legend.cell_len - 2
    length = beside if beside >= _SHORTEST_BAR else width
    bar = Text()
    for fill, total in zip(fills.values(), accumulate(shares.values()), strict=True):
        bar.append(fill.plain * (min(round(total * length), length) - len(bar)), fill.style)
    return [Text.assemble(bar, "  ", legend)] if beside >= _SHORTEST_BAR else [bar, legend]
