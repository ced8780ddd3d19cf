"""A comparison as terminal text and as a page."""

from typing import Any

from rich.console import Console, Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mlprobe.units import duration, plural
from mlprobe.views.page import render_page
from mlprobe.views.palette import ACTIVITY_COLOURS, RESOURCE_COLOURS, name_of
from mlprobe.views.terminal import plain

_WIDEST = 88
_BAR = 12
_COLOURS = {"slower": "red", "faster": "green", "no_change": "default"}
# Parts below this share of both sides' time are left out.
_SMALLEST_SHARE = 0.005


def print_comparison(comparison: dict[str, Any], console: Console) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Activity", no_wrap=True)
    for title in ("Before", "After", "Change"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column(no_wrap=True)
    _add_parts(table, comparison, "activities", ACTIVITY_COLOURS)
    table.add_row()
    table.add_row(Text("Resource", "dim"))
    _add_parts(table, comparison, "resources", RESOURCE_COLOURS)
    before, after = (len(comparison[side]["times_s"]) for side in ("before", "after"))
    console.print(
        Panel(
            Group(
                plain(comparison["headline"], "bold"),
                *(plain(line) for line in _facts(comparison)),
                "",
                table,
                *(plain(note, "yellow") for note in comparison["notes"]),
            ),
            title=Text(f"mlprobe · {comparison['outcome'].replace('_', ' ')}"),
            title_align="left",
            subtitle=f"{plural(before, 'run')} before, {after} after",
            subtitle_align="right",
            border_style=_COLOURS[comparison["outcome"]],
            width=min(console.width, _WIDEST),
        )
    )


def render(comparison: dict[str, Any], names: dict[str, str]) -> str:
    """`names` says where the runs `before` and `after` came from."""
    return render_page(
        "comparison.html",
        comparison=comparison,
        names=names,
        facts=_facts(comparison),
        parts={axis: _parts(comparison, axis) for axis in ("activities", "resources")},
        signed=_signed,
    )


def _facts(comparison: dict[str, Any]) -> list[str]:
    before, after = comparison["before"], comparison["after"]
    change, low, high = (f"{comparison[key]:+.1%}" for key in ("change", "low", "high"))
    was, now = name_of(before["bottleneck"]), name_of(after["bottleneck"])
    facts = [
        f"The change is {change}, or from {low} to {high} allowing for noise.",
        f"The bottleneck {f'is still {now}' if was == now else f'was {was}, and is now {now}'}.",
    ]
    if before["wall_s"] and after["wall_s"] and before["wall_s"] > before["mean_s"]:
        whole = f"{duration(before['wall_s'])} → {duration(after['wall_s'])}"
        facts.append(f"With start-up and teardown: {whole}.")
    return facts


def _parts(comparison: dict[str, Any], axis: str) -> dict[str, dict[str, Any]]:
    """The parts worth a row, the greatest change first."""
    least_s = _SMALLEST_SHARE * max(comparison[side]["mean_s"] for side in ("before", "after"))
    ranked = sorted(comparison[axis].items(), key=lambda item: -abs(item[1]["change_s"]))
    return {key: p for key, p in ranked if max(p["before_s"], p["after_s"]) >= least_s}


def _signed(seconds: float) -> str:
    return f"{'-' if round(seconds, 1) < 0 else '+'}{duration(abs(seconds))}"


def _add_parts(
    table: Table, comparison: dict[str, Any], axis: str, colours: dict[str, str]
) -> None:
    parts = _parts(comparison, axis)
    longest_s = max((abs(part["change_s"]) for part in parts.values()), default=0)
    for key, part in parts.items():
        length = round(_BAR * abs(part["change_s"]) / longest_s) if longest_s else 0
        table.add_row(
            name_of(key),
            duration(part["before_s"]),
            duration(part["after_s"]),
            Text(_signed(part["change_s"]), "bold" if part["significant"] else "dim"),
            Text("▇" * length, colours[key]) if part["significant"] else Text("noise", "dim"),
        )
