"""A comparison as terminal text and as a page."""

import shlex
from collections.abc import Callable
from typing import Any

from rich.console import Console, Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mlprobe.compare.comparison import judged
from mlprobe.units import brief, duration, plural
from mlprobe.views.html.page import render_page
from mlprobe.views.palette import AXIS_COLOURS, name_of
from mlprobe.views.terminal.story_rows import plain
from mlprobe.views.wording import phrases

_WIDEST = 88
_BAR = 12
_MOST_LINES = 3
_COLOURS = {"slower": "red", "faster": "green", "no_change": "default"}
_SIDES = ("before", "after")
AXES = {"sections": "section", "activities": "activity", "resources": "resource"}
# Of a longer command, only the start and what differs are shown.
_MOST_WORDS, _FIRST_WORDS = 12, 2
# Parts below this share of both sides' time are left out.
_SMALLEST_SHARE = 0.005


def print_comparison(comparison: dict[str, Any], console: Console) -> None:
    change = judged(comparison)
    written = time_format(change)
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(f"In each {change['unit']}" if "unit" in change else "", no_wrap=True)
    for title in ("Before", "After", "Change"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column(no_wrap=True)
    for axis, parts in parts_of(change).items():
        colours = AXIS_COLOURS[AXES[axis]]
        table.add_row(Text(f"By {AXES[axis]}", "dim"))
        longest_s = max(abs(part["change_s"]) for part in parts.values()) or 1
        for key, part in parts.items():
            bar = Text("▇" * round(_BAR * abs(part["change_s"]) / longest_s), colours[key])
            table.add_row(
                f"  {name_of(key)}",
                *(written(part[f"{side}_s"]) for side in _SIDES),
                Text(signed(part["change_s"], written), "bold" if part["significant"] else "dim"),
                bar if part["significant"] else Text("noise", "dim"),
            )
    lines = [
        Text.assemble(
            (f"{signed(line['change_s'], written):>10}  ", "bold"),
            plain(f"{phrases.place(line['file'], line['line'])}  "),
            plain(line["source"], "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )
        for line in changed_lines(change)[:_MOST_LINES]
    ]
    commands = Table.grid(padding=(0, 1))
    commands.add_column(style="dim")
    commands.add_column(overflow="fold")
    for title, command in commands_of(comparison).items():
        commands.add_row(f"{title}:", plain(command))
    before, after = (len(comparison[side]["times_s"]) for side in _SIDES)
    console.print(
        Panel(
            Group(
                plain(comparison["headline"], "bold"),
                *(plain(line) for line in facts_of(comparison)),
                commands,
                "",
                table,
                *([Text(), Text("Lines that changed", "dim"), *lines] if lines else []),
                *([""] if comparison["notes"] else []),
                *(plain(note, "yellow") for note in comparison["notes"]),
            ),
            title=Text(f"mlprobe · {change['outcome'].replace('_', ' ')}"),
            title_align="left",
            subtitle=f"{plural(before, 'run')} before, {after} after",
            subtitle_align="right",
            border_style=_COLOURS[change["outcome"]],
            width=min(console.width, _WIDEST),
        )
    )


def render(comparison: dict[str, Any], names: dict[str, str]) -> str:
    """`names` says where the runs `before` and `after` came from."""
    change = judged(comparison)
    written = time_format(change)
    return render_page(
        "comparison.html",
        comparison=comparison,
        change=change,
        names=names,
        commands=commands_of(comparison),
        facts=facts_of(comparison),
        parts=parts_of(change),
        lines=changed_lines(change),
        written=written,
        signed=lambda seconds: signed(seconds, written),
    )


def time_format(change: dict[str, Any]) -> Callable[[float], str]:
    return brief if "unit" in change else duration


def commands_of(comparison: dict[str, Any]) -> dict[str, str]:
    was, now = (comparison[side]["command"] or [] for side in _SIDES)
    before, after = _shortened(was, now), _shortened(now, was)
    both = {"Both": before} if before == after else {"Before": before, "After": after}
    return {title: command for title, command in both.items() if command}


def _shortened(command: list[str], other: list[str]) -> str:
    """A launcher such as spark-submit turns into dozens of flags that nobody typed."""
    if len(command) <= _MOST_WORDS:
        return shlex.join(command)
    kept = {*range(_FIRST_WORDS), len(command) - 1}
    for place, word in enumerate(command):
        if word not in other:
            kept |= {place - 1, place}  # with the flag that it may be the value of
    words: list[str] = []
    for place, word in enumerate(command):
        if place in kept:
            words.append(shlex.quote(word))
        elif words[-1] != "…":
            words.append("…")
    return " ".join(words)


def facts_of(comparison: dict[str, Any]) -> list[str]:
    before, after, change = comparison["before"], comparison["after"], judged(comparison)
    size, low, high = (f"{change[key]:+.1%}" for key in ("change", "low", "high"))
    was, now = name_of(before["bottleneck"]), name_of(after["bottleneck"])
    facts = [
        f"The change is {size}, with a 95% interval from {low} to {high}.",
        f"The bottleneck {f'is still {now}' if was == now else f'was {was}, and is now {now}'}.",
    ]
    if "unit" in change:
        counts = (
            f"{change['before']['count']:,} → {plural(change['after']['count'], change['unit'])}"
        )
        facts.append(
            f"In all: {duration(before['mean_s'])} → {duration(after['mean_s'])}, for {counts}."
        )
    if before["wall_s"] and after["wall_s"] and before["wall_s"] > before["mean_s"]:
        whole = f"{duration(before['wall_s'])} → {duration(after['wall_s'])}"
        facts.append(f"With start-up and teardown: {whole}.")
    return facts


def parts_of(change: dict[str, Any]) -> dict[str, dict[str, dict[str, Any]]]:
    """By axis, the parts worth a row, the greatest change first."""
    least_s = _SMALLEST_SHARE * max(change[side]["mean_s"] for side in _SIDES)
    axes = {}
    for axis in AXES:
        ranked = sorted((change[axis] or {}).items(), key=lambda item: -abs(item[1]["change_s"]))
        parts = {key: p for key, p in ranked if max(p["before_s"], p["after_s"]) >= least_s}
        if len(parts) > 1:  # a single part only repeats the headline
            axes[axis] = parts
    return axes


def changed_lines(change: dict[str, Any]) -> list[dict[str, Any]]:
    return [line for line in change["lines"] or () if line["significant"]]


def signed(seconds: float, written: Callable[[float], str]) -> str:
    amount = written(abs(seconds))
    return f"{'-' if seconds < 0 and amount != written(0) else '+'}{amount}"
