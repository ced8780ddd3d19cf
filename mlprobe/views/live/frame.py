"""Lays a snapshot out as lines that fit a given width and height."""

import shlex

from rich.console import Console
from rich.text import Text

from mlprobe.analyzers.live.monitor import Snapshot
from mlprobe.analyzers.summary import Summary
from mlprobe.errors import printable
from mlprobe.units import bit_rate, duration, plural
from mlprobe.views import phrases, terminal
from mlprobe.views.live.glyphs import Glyphs
from mlprobe.views.live.nodes import ALARM, node_block, rows_wanted
from mlprobe.views.terminal import plain

# The busiest flow and the hottest line, each under its title, always get their rows.
_DETAIL_ROWS = 4
_MOST_DETAILS = 8
# Rows that the nodes must leave over.
_ROOM_FOR_VITALS, _ROOM_FOR_ADVICE, _ROOM_FOR_GAPS, _ROOM_TO_WRAP = 9, 11, 16, 19
_SHORTEST_BAR, _LONGEST_BAR = 5, 30


def frame(snapshot: Snapshot, console: Console, width: int, height: int) -> list[Text]:
    """At most `height` lines, none wider than `width`."""
    lines = [_title(snapshot, width)]
    if snapshot.nodes:
        lines += _body(snapshot, console, width, height - 1)
    else:
        lines.append(Text("Reading the recordings.", "dim"))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def status_line(snapshot: Snapshot) -> str:
    """The whole snapshot in one line, for a log."""
    active = [node for node in snapshot.nodes if node.cores and node.silent_s is None]
    active = [node for node in active if not node.ended]
    parts = [duration(snapshot.elapsed_s), plural(len(snapshot.nodes), "node")]
    if active:
        parts.append(f"{sum(node.cores[-1] for node in active):.1f} cores")
        parts.append(f"busiest node {bit_rate(max(node.bytes_per_s[-1] for node in active))}")
    if silent := [node.name for node in snapshot.nodes if node.silent_s is not None]:
        parts.append(f"silent: {' '.join(silent)}")
    if not snapshot.judged:
        return printable(f"{', '.join(parts)}. No verdict yet.")
    verdict = (summary := snapshot.judged.analysis.summary).verdict
    parts += [phrases.progress(summary.steps).replace(" · ", ", ")] if summary.steps else []
    return printable(f"{', '.join(parts)}. {verdict.headline} Confidence: {verdict.confidence}.")


def _title(snapshot: Snapshot, width: int) -> Text:
    facts = Text()
    if snapshot.nodes:
        silent = sum(node.silent_s is not None for node in snapshot.nodes)
        facts += Text(f" {plural(len(snapshot.nodes), 'node')}")
        facts += Text(f", {silent} silent", ALARM) if silent else Text()
        facts += Text(f" · {duration(snapshot.elapsed_s)} ──")
    title = Text.assemble("── ", ("mlprobe", "bold"), plain(f" {shlex.join(snapshot.command)} "))
    title.truncate(max(width - facts.cell_len - 2, 1), overflow="ellipsis")
    return title + Text("─" * (width - title.cell_len - facts.cell_len), "dim") + facts


def _body(snapshot: Snapshot, console: Console, width: int, height: int) -> list[Text]:
    spare = height - rows_wanted(snapshot)
    gap = [Text()] if spare >= _ROOM_FOR_GAPS else []
    lines = [*_verdict(snapshot, console, width, spare), *gap]
    room = height - len(lines) - _DETAIL_ROWS - len(gap)
    lines += [*node_block(snapshot, Glyphs.of(console), width, room), *gap]

    room = height - len(lines)
    flows = _flows(snapshot)
    code = []
    if judged := snapshot.judged:
        code = terminal.line_rows(judged.analysis, _MOST_DETAILS)
        others = terminal.others_line_rows(judged.analysis, _MOST_DETAILS // 2)
        code += others if len(flows) + len(gap) + len(code) + 2 <= room else []
    flows = flows[: max(room // 2, room - len(code) - len(gap))]
    return [*lines, *flows, *(gap if flows else []), *code]


def _verdict(snapshot: Snapshot, console: Console, width: int, spare: int) -> list[Text]:
    if not (judged := snapshot.judged):
        return [Text("No verdict yet.", "dim")]
    summary = judged.analysis.summary
    confidence = summary.verdict.confidence
    stretch = f" · judged on {duration(judged.start_s)} to {duration(judged.end_s)}"
    advice = [*terminal.finding_rows(summary, 1), *terminal.what_if_rows(summary)]
    facts = {"Memory": phrases.memory_facts(summary), "Sections": phrases.section_facts(summary)}
    vitals = [*_progress(summary, console, width), *terminal.fact_rows(facts, width)]
    if spare >= _ROOM_TO_WRAP:
        advice = [line for row in advice for line in _two_lines(row, console, width)]
    return [
        *_two_lines(plain(summary.verdict.headline, "bold"), console, width),
        Text.assemble(
            (f"{confidence} confidence", terminal.CONFIDENCE[confidence]), (stretch, "dim")
        ),
        *vitals[: max(spare - _ROOM_FOR_VITALS, bool(summary.steps))],
        *(advice if spare >= _ROOM_FOR_ADVICE else advice[:1]),
    ]


def _progress(summary: Summary, console: Console, width: int) -> list[Text]:
    if not (steps := summary.steps):
        return []
    row = Text.assemble(("Steps: ", "bold"), plain(phrases.progress(steps)))
    length = min(width - row.cell_len - 2, _LONGEST_BAR)
    if steps.left_s is not None and length >= _SHORTEST_BAR:
        levels = Glyphs.of(console).levels
        done = round(length * (steps.done or 0) / (steps.total or 1))
        row += Text.assemble(
            "  ", (levels[-1] * done, "green"), (levels[0] * (length - done), "dim")
        )
    return [row]


def _two_lines(text: Text, console: Console, width: int) -> list[Text]:
    """The second has all the rest, for `frame` to cut."""
    first, *rest = text.wrap(console, width)
    return [first, Text().join(rest)] if rest else [first]


def _flows(snapshot: Snapshot) -> list[Text]:
    rows = [
        plain(
            f"{bit_rate(flow.sent_bytes_per_s):>10} out"
            f" {bit_rate(flow.received_bytes_per_s):>10} in"
            f"  {flow.local} ↔ {flow.remote} on {flow.node}"
        )
        for flow in snapshot.flows[:_MOST_DETAILS]
    ]
    return [Text("Busiest flows", "dim"), *rows] if rows else []
