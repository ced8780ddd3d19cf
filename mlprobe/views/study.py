"""A study as a page, with a small page for each run, and its claims as terminal text."""

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from mlprobe.recording.ownership import is_page
from mlprobe.views.files import write_own
from mlprobe.views.html.page import render_page
from mlprobe.views.palette import name_of

_SCRIPTS = ("echarts/echarts.min.js", "charts.js", "study.js")
# A platform's modes share its colour.
_COLOURS = {
    "spark": "#D55E00",
    "pmls": "#009E73",
    "tensorflow": "#E69F00",
    "mxnet": "#0072B2",
    "torch": "#CC79A7",
}
# Each outcome's class on the page, and its colour on a terminal.
_LOOKS = {
    "held": ("high", "green"),
    "did not hold": ("low", "red"),
    "cannot be told": ("medium", "yellow"),
}


def write_study(study: dict[str, Any], folder: Path) -> Path:
    for group in study["groups"]:
        for row in group["rows"]:
            for run in row["runs"]:
                if run["state"] != "not run":
                    page = render_page("study_run.html", group=group, row=row, run=run, study=study)
                    write_own(folder / "runs" / f"{run['name']}.html", page, is_page)
    return write_own(folder / "index.html", render(study), is_page)


def render(study: dict[str, Any], has_run_pages: bool = True) -> str:
    def colour_of(platform: str) -> str:
        return _COLOURS[platform.partition("-")[0]]

    charts = [
        sweep
        | {"lines": [line | {"colour": colour_of(line["platform"])} for line in sweep["lines"]]}
        for sweep in study["sweeps"]
    ]
    return render_page(
        "study.html",
        _SCRIPTS if charts else (),
        study=study,
        has_run_pages=has_run_pages,
        charts={"sweeps": charts, "names": {"cpu": name_of("cpu")}},
        colour_of=colour_of,
        classes={outcome: look[0] for outcome, look in _LOOKS.items()},
    )


def print_claims(study: dict[str, Any], console: Console) -> None:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column()
    for number, claim in enumerate(study["claims"], start=1):
        if known := [check for check in (*claim.checks, *claim.beside) if check.known]:
            outcome = Text(claim.outcome, _LOOKS[claim.outcome][1])
            table.add_row(f"{number}.", outcome, Text(claim.statement))
            for check in known:
                interval = f" ({check.interval})" if check.interval else ""
                table.add_row("", "", Text(f"{check.label}: {check.figure}{interval}", "dim"))
    console.print(Text(study["headline"], "bold"))
    if table.row_count:
        console.print(table)
