"""What `mlprobe predict` found, as terminal text."""

from typing import Any

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mlprobe.predict.limit import NAMES
from mlprobe.units import duration, money, percent, plural
from mlprobe.views.terminal.story_rows import plain
from mlprobe.views.wording import forecast_phrases as phrases

_WIDEST = 88
_MOST_RANKED = 10
# The parts stay apart in a terminal without colour.
_GLYPHS = dict(zip(phrases.PART_COLOURS, "░█▚▒▞▓░█▒▓", strict=True))


def print_answer(answer: dict[str, Any], console: Console) -> None:
    width = min(console.width, _WIDEST)
    if "search" in answer:
        title, body = "what to rent", _search(answer["search"])
    elif "size" in answer:
        title, body = "what went unused", _size(answer["size"])
    else:
        title, body = f"{phrases.method(answer)} · all of the data", _forecast(answer, width - 4)
    notes = (plain(note, "yellow") for note in answer["notes"])
    console.print(
        Panel(Group(*body, *notes), title=f"mlprobe · {title}", title_align="left", width=width)
    )


def _table(*titles: str) -> Table:
    """A title that starts with # is over figures."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in titles:
        table.add_column(title.lstrip("#"), justify="right" if title[:1] == "#" else "left")
    return table


def _forecast(answer: dict[str, Any], width: int) -> list[RenderableType]:
    rows, parts = phrases.rows(answer), phrases.visible_parts(answer)
    titles = ["Workers", "Time", "90% range"]
    if phrases.has_baseline(answer):
        titles.append("Ernest")
    limit = answer["scaling"]["workers"]
    cells = [
        [
            f"{phrases.LIMIT} → {limit:,}" if row["workers"] == limit else f"{row['workers']:,}",
            duration(row["wall_s"]),
            phrases.span(row),
            duration(row["ernest_s"] or 0),
        ][: len(titles)]
        for row in rows
    ]
    room = width - sum(max(map(len, column)) + 2 for column in zip(titles, *cells, strict=True))
    per_s = max(room, 1) / max(row["wall_s"] for row in rows)
    table = _table(*(f"#{title}" for title in titles), "")
    for row, figures in zip(rows, cells, strict=True):
        bar, so_far_s = Text(no_wrap=True, overflow="crop"), 0.0
        for part in parts:
            so_far_s += row["parts_s"][part]
            length = round(so_far_s * per_s) - len(bar)
            bar.append(_GLYPHS[part] * length, phrases.PART_COLOURS[part])
        table.add_row(*figures, bar)
    keys = (
        Text.assemble((_GLYPHS[part], phrases.PART_COLOURS[part]), f" {NAMES.get(part, part)}")
        for part in parts
    )
    return [
        plain(answer["scaling"]["headline"], "bold"),
        plain(answer["scaling"]["reason"]),
        "",
        table,
        Text("  ").join(keys),
        "",
        *map(plain, phrases.facts(answer)),
    ]


def _search(search: dict[str, Any]) -> list[RenderableType]:
    lines: list[RenderableType] = [plain(search["headline"], "bold"), plain(search["advice"])]
    if not search["ranking"]:
        return lines
    limited = phrases.has_limits(search)
    chance_title = ["#Within"] if limited else []
    table = _table("#", "Machines", "#Time", "#90% range", "#Cost", *chance_title, "")
    for place, row in phrases.leading(search, _MOST_RANKED):
        chance = [percent(row["chance"])] if limited else []
        table.add_row(
            str(place),
            plain(f"{row['workers']} × {row['machine']}"),
            duration(row["wall_s"]),
            phrases.span(row),
            money(row["cost"], search["currency"]),
            *chance,
            phrases.remark(row, search),
            style="" if row["meets"] else "dim",
        )
    total = f"{plural(len(search['ranking']), 'configuration')} ranked."
    within = " Within: the chance of keeping to the limits." if limited else ""
    return [*lines, "", table, "", Text(total + within, "dim")]


def _size(rows: list[dict[str, Any]]) -> list[RenderableType]:
    lines: list[RenderableType] = []
    for row in rows:
        title = plain(f"{row['resource'].capitalize()}: {phrases.unused(row)}", "bold")
        place = plain(f" on {row['node']}" if row["node"] else "", "dim")
        lines += [Text.assemble(title, place), plain(row["message"]), ""]
    return [*lines, Text("Each is for the node that used most of it.", "dim")]
