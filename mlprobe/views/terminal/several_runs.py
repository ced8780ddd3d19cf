"""The stories of several runs, one above the other."""

from pathlib import Path

from rich.console import Console, Group
from rich.panel import Panel
from rich.text import Text

from mlprobe.analyzers.summary import Analysis, Summary
from mlprobe.views.terminal.story_rows import CONFIDENCE_STYLES, plain, story_rows
from mlprobe.views.terminal.verdict_panel import WIDEST
from mlprobe.views.wording.story import story_of

_PARTS = ("speed", "headline", "bar", "bridge", "advice", "gain", "doubts")


def print_verdicts(runs: list[tuple[str, Analysis, Path]], console: Console) -> None:
    width = min(console.width, WIDEST)
    for title, analysis, _ in runs:
        confidence = analysis.summary.verdict.confidence
        console.print(
            Panel(
                _body(analysis.summary, console, width - 4),
                title=f"{title} · {confidence} confidence",
                title_align="left",
                border_style=CONFIDENCE_STYLES[confidence],
                width=width,
            )
        )
    for title, _, report in runs:
        console.print(Text(f"{title}: ") + plain(report, "bold"), soft_wrap=True)


def _body(summary: Summary, console: Console, width: int) -> Group:
    rows = story_rows(summary, story_of(summary), console, width)
    return Group(
        *(line for row in rows if row.part in _PARTS for line in row.lines(console, width))
    )
