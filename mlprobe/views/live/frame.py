"""Lays a snapshot out as lines that fit a given width and height."""

import shlex
from collections import Counter

from rich.console import Console
from rich.text import Text

from mlprobe.analyzers.live.monitor import Snapshot
from mlprobe.analyzers.reduce.wire import port_of
from mlprobe.analyzers.summary import Steps
from mlprobe.errors import printable
from mlprobe.units import bit_rate, duration, plural
from mlprobe.views.live.glyphs import Glyphs
from mlprobe.views.live.nodes import ALARM, node_block, rows_wanted
from mlprobe.views.terminal import verdict_panel
from mlprobe.views.terminal.story_rows import LABEL_WIDTH, Row, fact_rows, plain, story_rows
from mlprobe.views.wording import phrases
from mlprobe.views.wording.gpu_phrases import gpu_facts
from mlprobe.views.wording.story import story_of

# The busiest flow and the slowest line, each under its title, always get their rows.
_DETAIL_ROWS = 4
_MOST_DETAILS = 8
# Before them, the nodes get this many. And there are blank rows around the nodes, if they fit.
_NODE_ROWS, _GAPS = 4, 2
_ALWAYS = ("alerts", "speed", "headline", "advice", "gain", "doubts")
_GROWTH = """
    alerts headline found advice bridge gpu memory covers what_ifs alerts found bridge doubts advice
    found
"""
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
    story = story_of(summary)
    sentences = [f"{', '.join(parts)}.", *story.alerts, verdict.headline]
    if story.confidence:
        sentences += [f"Confidence: {story.confidence}.", *story.doubts[:1]]
    elif story.finding:
        sentences.append(story.finding.message)
    return printable(" ".join(sentences))


def _title(snapshot: Snapshot, width: int) -> Text:
    state = Text()
    if snapshot.nodes:
        silent = sum(node.silent_s is not None for node in snapshot.nodes)
        state += Text(f" {plural(len(snapshot.nodes), 'node')}")
        state += Text(f", {silent} silent", ALARM) if silent else Text()
        state += Text(f" · {duration(snapshot.elapsed_s)} ──")
    title = Text.assemble("── ", ("mlprobe", "bold"), plain(f" {shlex.join(snapshot.command)} "))
    title.truncate(max(width - state.cell_len - 2, 1), overflow="ellipsis")
    return title + Text("─" * (width - title.cell_len - state.cell_len), "dim") + state


def _body(snapshot: Snapshot, console: Console, width: int, height: int) -> list[Text]:
    spare = height - rows_wanted(snapshot) - _DETAIL_ROWS
    lines = _story(snapshot, console, width, spare)
    gap = [Text()] if spare - len(lines) >= _GAPS else []
    room = max(
        height - len(lines) - _DETAIL_ROWS - 2 * len(gap), min(height - len(lines), _NODE_ROWS)
    )
    lines += [*gap, *node_block(snapshot, Glyphs.of(console), width, room), *gap]

    room = height - len(lines)
    flows = _flows(snapshot)
    code = []
    if judged := snapshot.judged:
        code = verdict_panel.line_rows(judged.analysis, _MOST_DETAILS)
        others = verdict_panel.others_line_rows(judged.analysis, _MOST_DETAILS // 2)
        code += others if len(flows) + len(gap) + len(code) + 2 <= room else []
    flows = flows[: max(room // 2, room - len(code) - len(gap))]
    return [*lines, *flows, *(gap if flows else []), *code]


def _story(snapshot: Snapshot, console: Console, width: int, room: int) -> list[Text]:
    """The four answers get a line each. The room that is left is shared out by `_GROWTH`."""
    if not (judged := snapshot.judged):
        return [Text("No verdict yet.", "dim")]
    summary = judged.analysis.summary
    story = story_of(summary)
    rows = story_rows(summary, story, console, width)
    if summary.steps and not story.went_wrong:
        pace = Row("speed", "Speed", _progress(summary.steps, console, width - LABEL_WIDTH))
        rows = [pace if row.part == "speed" else row for row in rows]
    stretch = f"{duration(judged.start_s)} to {duration(judged.end_s)} of the run"
    extras = {"GPU": gpu_facts(summary), "Memory": phrases.memory_facts(summary)}
    rows += fact_rows(extras | {"Covers": [stretch]}, width)

    wrapped: dict[str, list[Text]] = {}
    for row in rows:
        wrapped.setdefault(row.part, []).extend(row.lines(console, width))
    counts = Counter(part for part in _ALWAYS if part in wrapped)
    counts["bar"] = min(len(wrapped.get("bar", ())), 2)
    for part in _GROWTH.split():
        counts[part] += counts.total() < room and counts[part] < len(wrapped.get(part, ()))
    return [line for part, lines in wrapped.items() for line in _cut(lines, counts[part])]


def _cut(lines: list[Text], count: int) -> list[Text]:
    """The last has all the rest, for `frame` to end with an ellipsis."""
    rest = [Text(f" {line.plain.strip()}") for line in lines[count:]]
    for line in lines:
        line.rstrip()
    return [*lines[: count - 1], Text.assemble(lines[count - 1], *rest)] if count else []


def _progress(steps: Steps, console: Console, width: int) -> Text:
    row = plain(phrases.progress(steps))
    length = min(width - row.cell_len - 2, _LONGEST_BAR)
    if steps.left_s is not None and length >= _SHORTEST_BAR:
        levels = Glyphs.of(console).levels
        done = round(length * (steps.done or 0) / (steps.total or 1))
        row += Text.assemble(
            "  ", (levels[-1] * done, "green"), (levels[0] * (length - done), "dim")
        )
    return row


def _flows(snapshot: Snapshot) -> list[Text]:
    rows = []
    for flow in snapshot.flows[:_MOST_DETAILS]:
        near = (flow.sent_bytes_per_s, f"{flow.node}:{port_of(flow.local)}")
        peer = f"{flow.peer_node}:{port_of(flow.remote)}" if flow.peer_node else flow.remote
        far = (flow.received_bytes_per_s, peer)
        (rate, sender), (back, receiver) = (near, far) if near[0] >= far[0] else (far, near)
        returned = f"  {bit_rate(back)} back" if back else ""
        rows.append(plain(f"{bit_rate(rate):>10}  {sender} → {receiver}") + Text(returned, "dim"))
    return [Text("Busiest flows", "dim"), *rows] if rows else []
