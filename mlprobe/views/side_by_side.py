"""The verdicts of several runs, in columns."""

from pathlib import Path

from rich.console import Console, Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mlprobe.analyzers.summary import Analysis
from mlprobe.views.palette import ACTIVITY_COLOURS, RESOURCE_COLOURS
from mlprobe.views.terminal import bars, plain

_WIDEST_COLUMN = 56


def print_verdicts(columns: list[tuple[str, Analysis, Path]], console: Console) -> None:
    width = min(console.width // len(columns), _WIDEST_COLUMN)
    bodies = [_body(analysis, width - 4) for _, analysis, _ in columns]
    inside = console.options.update_width(width - 4)
    height = max(len(console.render_lines(body, inside)) for body in bodies) + 2
    table = Table.grid()
    table.add_row(
        *(
            Panel(
                body,
                title=title,
                subtitle=f"{analysis.summary.verdict.confidence} confidence",
                width=width,
                height=height,
            )
            for (title, analysis, _), body in zip(columns, bodies, strict=True)
        )
    )
    console.print(table)
    for title, _, report in columns:
        console.print(Text(f"{title}: ") + plain(report, "bold"), soft_wrap=True)


def _body(analysis: Analysis, width: int) -> Group:
    summary = analysis.summary
    verdict = summary.verdict
    return Group(
        plain(verdict.headline, "bold"),
        "",
        bars("Activity", summary.activities, ACTIVITY_COLOURS, width, 3),
        "",
        bars("Resource", summary.resources, RESOURCE_COLOURS, width, 3),
        "",
        *map(plain, verdict.evidence[:1]),
    )
