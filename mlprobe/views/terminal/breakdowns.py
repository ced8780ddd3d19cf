"""`report --breakdowns`: the workers' time, divided in each of the four ways."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.tables.breakdown import breakdowns
from mlprobe.errors import MlprobeError
from mlprobe.units import percent
from mlprobe.views.palette import AXIS_COLOURS, AXIS_MEANINGS, MEANINGS, name_of
from mlprobe.views.terminal.story_rows import plain

_BAR = 20


def print_breakdowns(summary: Summary, console: Console) -> None:
    if not (every := breakdowns(summary)):
        raise MlprobeError("This input has no training time to divide.")
    console.print(plain(summary.verdict.headline, "bold"))
    width = max(len(name_of(key)) for _, shares in every for key in shares)
    for axis, shares in every:
        console.print(Text.assemble((f"\nBy {axis}", "bold"), (f": {AXIS_MEANINGS[axis]}", "dim")))
        table = Table.grid(padding=(0, 1))
        table.add_column(width=width)
        table.add_column(justify="right", width=4)
        table.add_column(width=_BAR)
        for key, share in shares.items():
            bar = Text("▇" * round(share * _BAR) or "▏", AXIS_COLOURS[axis][key])
            table.add_row(name_of(key), percent(share), bar, Text(MEANINGS.get(key, ""), "dim"))
        console.print(table)
