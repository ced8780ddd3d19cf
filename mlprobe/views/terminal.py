"""The closing summary: one screen of text."""

from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mlprobe.analyzers.analysis import Analysis
from mlprobe.errors import printable
from mlprobe.units import duration, percent, plural, size
from mlprobe.views.palette import ACTIVITY_COLOURS, RESOURCE_COLOURS, name_of

_WIDEST = 100
_SCREEN_LINES = 24
_SMALLEST_SHARE = 0.01
_BORDERS = {"high": "green", "medium": "yellow", "low": "red"}


def plain(text: object, style: str = "") -> Text:
    """The job's own words go through this, so that they are never markup or escape codes."""
    return Text(printable(str(text)), style)


def print_summary(analysis: Analysis, report: Path | None, console: Console) -> None:
    """Print as much detail as fits the screen. The report has the rest."""
    width = min(console.width, _WIDEST)
    room = max(console.height, _SCREEN_LINES) - 1 - bool(report)
    for rows in (5, 4, 3, 2, 1):
        panel = _panel(analysis, rows, width)
        if len(console.render_lines(panel)) <= room:
            break
    console.print(panel)
    if report:
        console.print(Text("Report: ") + plain(report, "bold"), soft_wrap=True)


def _panel(analysis: Analysis, rows: int, width: int) -> Panel:
    summary = analysis.summary
    verdict = summary["verdict"]
    parts: list[RenderableType] = [verdict_block(summary, rows + 1)]
    if summary["training"]["end_s"]:
        parts += ["", axes_block(summary, width - 4, rows + 2)]
    details = [*_lines(analysis, rows), *_flows(analysis, max(rows - 1, 1))]
    parts += ["", *details] if details else []
    parts += [plain(warning, "yellow") for warning in _warnings(analysis)[:rows]]
    return Panel(
        Group(*parts),
        title=Text(f"mlprobe · {verdict['confidence']} confidence"),
        title_align="left",
        subtitle=Text(_extent(summary)),
        subtitle_align="right",
        border_style=_BORDERS[verdict["confidence"]],
        width=width,
    )


def verdict_block(summary: dict[str, Any], most_evidence: int) -> Group:
    verdict = summary["verdict"]
    evidence = Table.grid(padding=(0, 1))
    found = [finding["message"] for finding in summary["findings"]]
    for line in [*found, *verdict["evidence"]][:most_evidence]:
        evidence.add_row("·", plain(line))
    return Group(plain(verdict["headline"], "bold"), evidence)


def axes_block(summary: dict[str, Any], width: int, most_rows: int) -> Table:
    half = (width - 3) // 2
    table = Table.grid(padding=(0, 3))
    table.add_row(
        bars("Activity", summary["activities"], ACTIVITY_COLOURS, half, most_rows),
        bars("Resource", summary["resources"], RESOURCE_COLOURS, half, most_rows),
    )
    return table


def bars(
    title: str, shares: dict[str, float], colours: dict[str, str], width: int, most_rows: int
) -> Table:
    shown = sorted(
        (key for key in shares if shares[key] >= _SMALLEST_SHARE), key=lambda k: -shares[k]
    )
    length = max(width - max(map(len, map(name_of, [*shown, title]))) - 6, 1)
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(justify="right", width=4)
    table.add_column(width=length)
    table.add_row(Text(title, "dim"))
    for key in shown[:most_rows]:
        bar = Text("█" * round(shares[key] * length) or "▏", colours[key])
        table.add_row(name_of(key), percent(shares[key]), bar)
    return table


def _row(*pieces: Text | str) -> Text:
    return Text.assemble(*pieces, no_wrap=True, overflow="ellipsis")


def _lines(analysis: Analysis, most: int) -> list[Text]:
    lines = analysis.tables["lines"]
    lines = lines[lines.share >= _SMALLEST_SHARE].head(most).to_dict("records")
    places = [f"{line['file'].rpartition('/')[2]}:{line['line']}" for line in lines]
    names = [name_of(line["activity"]) for line in lines]
    rows = [
        _row(
            f"{percent(line['share']):>4} ",
            Text(name.ljust(max(map(len, names))), ACTIVITY_COLOURS[line["activity"]]),
            plain(f"  {place.ljust(max(map(len, places)))}  "),
            Text("" if line["role"] == "worker" else f"({line['role']}) ", "italic"),
            plain(line["source"] or line["function"], "dim"),
        )
        for line, place, name in zip(lines, places, names, strict=True)
    ]
    return [Text("Top lines", "dim"), *rows] if rows else []


def _flows(analysis: Analysis, most: int) -> list[Text]:
    flows = analysis.tables["flows"]
    flows = flows[flows.first_end]
    rows = [
        _row(
            f"{size(flow['sent_bytes']):>7} out {size(flow['received_bytes']):>7} in  ",
            plain(f"{flow['node']} {flow['local']} ↔ {flow['remote']}"),
        )
        for flow in flows.head(most).to_dict("records")
    ]
    return [Text(f"Top flows, of {len(flows):,}", "dim"), *rows] if rows else []


def _warnings(analysis: Analysis) -> list[str]:
    summary = analysis.summary
    # Garbage collection is never seen, so saying so each time would teach people to skip these.
    missing = {
        f"{sensor['name']} is {sensor['state']}: {sensor['reason']}": None
        for sensor in summary["sensors"]
        if sensor["state"] != "ok" and sensor["name"] not in ("python_gc", "cgroup")
    }
    cut = [] if summary["complete"] else ["A recording was cut short, or is still growing."]
    return [*analysis.notes, *cut, *missing]


def _extent(summary: dict[str, Any]) -> str:
    training = summary["training"]
    workers = sum(process["role"] == "worker" for process in summary["processes"])
    nodes = len({process["node"] for process in summary["processes"]})
    parts = [f"{plural(workers, 'worker')} on {plural(nodes, 'node')}"] if workers else []
    training_s = training["end_s"] - training["start_s"]
    parts.append(f"trained {duration(training_s)} of {duration(summary['wall_s'])}")
    if summary["exit_code"]:
        parts.append(f"exit {summary['exit_code']}")
    return " · ".join(parts)
