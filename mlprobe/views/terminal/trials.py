"""Trials in a terminal: their progress, their outcome, and the line that offers them."""

import sys
import time
from pathlib import Path
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mlprobe.trials.outcome import Outcome
from mlprobe.views.terminal.story_rows import plain
from mlprobe.views.wording import trials_phrases as phrases

_WIDEST = 88


class Progress:
    """One line on standard error. A log gets a line for each run."""

    def __init__(self, time_s: float) -> None:
        self._time_s, self._began = time_s, time.monotonic()
        self._console = Console(stderr=True)
        self._doing = ""

    def show(self, doing: str) -> None:
        line = (
            f"mlprobe: {_clock(time.monotonic() - self._began)} of {_clock(self._time_s)}, {doing}"
        )
        if sys.stderr.isatty():
            print(f"\r\033[K{line[: self._console.width - 1]}", end="", file=sys.stderr, flush=True)
        elif doing != self._doing:
            print(line, file=sys.stderr)
        self._doing = doing

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def _clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"


def print_outcome(outcome: Outcome, page: Path | None, console: Console) -> None:
    parts: list[RenderableType] = [plain(phrases.headline(outcome), "bold")]
    parts += map(plain, phrases.facts(outcome))
    if outcome.trials:
        parts += ["", _table(outcome)]
    remarks = [
        plain(f"{phrases.name(trial)}: {remark}")
        for trial in phrases.ranked(outcome)
        if (remark := phrases.remark(trial))
    ]
    remarks += (plain(note, "yellow") for note in outcome.notes)
    if remarks:
        parts += ["", *remarks]
    console.print(
        Panel(
            Group(*parts),
            title=Text("mlprobe try"),
            title_align="left",
            subtitle=Text(phrases.extent(outcome)),
            subtitle_align="right",
            border_style="green" if outcome.best else "default",
            width=min(console.width, _WIDEST),
        )
    )
    # Outside the border and never wrapped, so that it can be copied as it is.
    for title, change in phrases.to_paste(outcome):
        console.print(plain(f"# {title}", "bold"), soft_wrap=True)
        for line in change.splitlines():
            console.print(plain(line, "dim" if line.startswith("#") else "green"), soft_wrap=True)
    if page:
        console.print(Text("Page: ") + plain(page, "bold"), soft_wrap=True)


def _table(outcome: Outcome) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Tried", overflow="fold")
    for title in ("Speed", "95% interval", "Runs"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Learning", no_wrap=True)
    for trial in phrases.ranked(outcome):
        table.add_row(
            Text(phrases.name(trial)),
            phrases.speedup(trial),
            phrases.interval(trial),
            str(len(trial.runs_s)),
            Text(phrases.status(trial), "red" if phrases.is_faulty(trial) else ""),
            style="bold" if trial == outcome.best else "",
        )
    return table
