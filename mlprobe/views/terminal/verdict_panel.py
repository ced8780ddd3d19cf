"""The closing summary: one screen of text."""

import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.segment import Segments
from rich.text import Text

from mlprobe.analyzers.platforms.trial import Candidate
from mlprobe.analyzers.summary import Analysis, Summary
from mlprobe.analyzers.tables.breakdown import blind_spots
from mlprobe.analyzers.tables.catalog import table_of
from mlprobe.analyzers.tables.directed_flows import busiest_flows
from mlprobe.analyzers.tables.hot_lines import others_lines, workers_lines
from mlprobe.analyzers.tables.messages import message_lines
from mlprobe.analyzers.vocabulary import Effect, Resource
from mlprobe.errors import printable
from mlprobe.units import brief, duration, percent, plural, size
from mlprobe.views.palette import ACTIVITY_COLOURS, name_of
from mlprobe.views.terminal.inside_rows import inside_lists
from mlprobe.views.terminal.story_rows import Row, fact_rows, plain, story_rows
from mlprobe.views.terminal.trace_rows import trace_lists
from mlprobe.views.wording import inside_phrases, phrases
from mlprobe.views.wording.gpu_phrases import gpu_facts
from mlprobe.views.wording.spark_phrases import operators_of
from mlprobe.views.wording.story import Story, story_of

WIDEST = 100
_SCREEN_LINES = 24
_SMALLEST_SHARE = 0.01
# These sensors only explain the time on one resource, and are missed only past this share of it.
_EXPLAINS = {"python_gc": (Resource.CPU, 0.5), "cgroup": (Resource.CPU_QUEUE, 0.1)}
# The fewest rows of each part, and then the order in which parts get one more while there is room.
# The four answers are always whole.
_FEWEST = {"doubts": 1, "warnings": 1}
_GROWTH = """
    lines findings operators what_ifs doubts memory lines operators lines modules flows stages
    phases evidence findings warnings others operators modules slowest messages lines evidence
    phases lines evidence slowest others slowest stages flows arithmetic warnings doubts operators
    modules findings lines evidence flows stages phases warnings doubts lines evidence operators
    modules flows stages evidence findings warnings messages flows flows flows
"""
_TRACE_GROWTH = """
    gpu_time gpu_time kernels collectives evidence findings kernels doubts kernels collectives
    evidence warnings gpu_time gpu_time doubts collectives kernels evidence findings slowest kernels
    doubts gpu_time gpu_time gpu_time gpu_time collectives slowest warnings
"""
_JOINED_GROWTH = f"lines gpu_time collectives evidence {_GROWTH} {_TRACE_GROWTH}"


def print_summary(
    analysis: Analysis, report: Path | None, console: Console, offers_trial: bool = False
) -> None:
    """Print as much detail as fits the screen. The report has the rest."""
    width = min(console.width, WIDEST)
    link = Text("Report: ") + plain(report, "bold") if report else Text()
    # One row is left for the prompt, and two go to the border.
    room = max(console.height, _SCREEN_LINES) - 3 - math.ceil(link.cell_len / console.width)
    story = story_of(analysis.summary)
    change = (analysis.summary.verdict.change or "").splitlines()
    offer = None
    if offers_trial and not story.went_wrong:
        offer = trial_offer(analysis.to_try)
    if offer:
        room -= 1
    inside = console.options.update_width(max(width - 4, 1))
    lists, told = _lists(analysis), _told(analysis.summary, story, console, inside.max_width)

    def render(rows: dict[str, int]) -> list[Any]:
        body = _body(told, lists, rows)
        return console.render_lines(body, inside, new_lines=True)

    growth = _GROWTH
    if analysis.summary.trace:
        growth = _TRACE_GROWTH if analysis.summary.is_trace else _JOINED_GROWTH
    rows = dict.fromkeys(_JOINED_GROWTH.split(), 0) | _FEWEST
    for part in growth.split():
        more = rows | {part: rows[part] + 1}
        spent = part in lists and rows[part] >= len(lists[part])  # rendering is slow
        if not spent and len(render(more)) <= room - len(change):
            rows = more
    names = [Path(source).name for source in analysis.sources]
    console.print(
        Panel(
            Segments(segment for line in render(rows)[:room] for segment in line),
            title=plain(" · ".join(["mlprobe", *names])),
            title_align="left",
            subtitle=Text(" · ".join(phrases.extent(analysis.summary))),
            subtitle_align="right",
            border_style="red" if story.alerts or story.went_wrong else "default",
            width=width,
        )
    )
    # Outside the border and never wrapped, so that it can be copied as it is.
    for line in change:
        console.print(plain(line, "dim" if line.startswith("#") else "green"), soft_wrap=True)
    if offer:
        console.print(offer, no_wrap=True, overflow="ellipsis")
    if report:
        console.print(link, soft_wrap=True)


def trial_offer(candidates: list[Candidate]) -> Text | None:
    harmless = (one.remedy for one in candidates if one.effect is not Effect.CHANGES)
    if not (names := list(dict.fromkeys(harmless))):
        return None
    return Text.assemble(("mlprobe try", "bold"), f" can measure: {', '.join(names)}")


def _lists(analysis: Analysis) -> dict[str, list[Text]]:
    """The parts that are a title over one-line rows."""
    most = len(_GROWTH.split())
    return {
        "phases": _phase_rows(analysis.summary),
        "lines": line_rows(analysis, most),
        **inside_lists(analysis.summary),
        "others": others_line_rows(analysis, most),
        **trace_lists(analysis.summary),
        "slowest": _slow_step_rows(analysis.summary),
        "stages": _stage_rows(analysis.summary, most),
        "flows": _flow_rows(analysis, most),
        "messages": _message_rows(analysis),
        "warnings": [plain(warning, "yellow") for warning in _warnings(analysis)],
    }


def _body(
    told: list[tuple[str, list[Text]]], lists: dict[str, list[Text]], rows: dict[str, int]
) -> Group:
    parts: list[RenderableType] = []
    seen: Counter[str] = Counter()
    for part, lines in told:
        seen[part] += 1
        parts += lines if seen[part] <= rows.get(part, math.inf) else []
    details = [
        row
        for name, titled in lists.items()
        if name != "warnings" and rows[name]
        for row in titled[: rows[name] + 1]
    ]
    parts += ["", *details] if details else []
    return Group(*parts, *lists["warnings"][: rows["warnings"]])


def _told(
    summary: Summary, story: Story, console: Console, width: int
) -> list[tuple[str, list[Text]]]:
    """The story and what follows it, each row with its part and its lines."""
    rows = story_rows(summary, story, console, width)
    for found, fix in story.others:
        told = fix if found.message in story.alerts else f"{found.message} {fix}"
        rows += [Row("findings", "Also", plain(told))] if told else []
    if summary.arithmetic:
        rows.append(Row("arithmetic", "Work", plain(inside_phrases.arithmetic(summary.arithmetic))))
    memory = [] if story.alerts else phrases.memory_if_tight(summary)
    rows += fact_rows({"GPU": gpu_facts(summary), "Memory": memory}, width)
    return [(row.part, row.lines(console, width)) for row in rows]


def _row(*pieces: Text | str) -> Text:
    return Text.assemble(*pieces, no_wrap=True, overflow="ellipsis")


def _titled(title: str, rows: list[Text]) -> list[Text]:
    return [Text(title, "dim"), *rows] if rows else []


def line_rows(analysis: Analysis, most: int) -> list[Text]:
    lines = _line_rows(workers_lines(analysis)[:most], lambda line: percent(line["share"]))
    return _titled("Slowest lines", lines)


def others_line_rows(analysis: Analysis, most: int) -> list[Text]:
    """In seconds, since their time is no part of the workers'."""
    lines = _line_rows(others_lines(analysis, most), lambda line: duration(line["seconds"]))
    return _titled("Lines of other processes", lines)


def _line_rows(lines: list[dict[str, Any]], figure: Callable[[dict[str, Any]], str]) -> list[Text]:
    lines = [line for line in lines if line["share"] >= _SMALLEST_SHARE]
    places = [printable(phrases.place(line["file"], line["line"])) for line in lines]
    names = [name_of(line["activity"]) for line in lines]
    return [
        _row(
            figure(line).rjust(max(4, *(len(figure(other)) for other in lines[:4]))) + " ",
            Text(name.ljust(max(map(len, names[:4]))), ACTIVITY_COLOURS[line["activity"]]),
            f"  {place.ljust(max(map(len, places[:4])))}  ",
            Text("" if line["role"] == "worker" else f"({line['role']}) ", "italic"),
            plain(line["source"] or line["function"], "dim"),
        )
        for line, place, name in zip(lines, places, names, strict=True)
    ]


def _slow_step_rows(summary: Summary) -> list[Text]:
    rows = []
    for step in summary.steps.slowest if summary.steps else ():
        among_others = step.rank is not None and (summary.workers or 0) > 1
        rank = f" on rank {step.rank}" if among_others else ""
        doing = " at ".join(filter(None, (step.section, step.at)))
        rows.append(
            _row(f"{brief(step.duration_s):>8}  step {step.index:,}{rank}  ", plain(doing, "dim"))
        )
    return _titled("Slowest steps", rows)


def _flow_rows(analysis: Analysis, most: int) -> list[Text]:
    busiest = busiest_flows(table_of(analysis, "flows"), analysis.summary, most)
    rows = []
    for flow in busiest.flows:
        sender, receiver = (end.name or end.address for end in (flow.sender, flow.receiver))
        about = [f"{size(flow.returned_bytes)} back"] if flow.returned_bytes else []
        about += ["UDP"] if flow.row["protocol"] == "udp" else []
        about += [name_of(flow.row["kind"])] if isinstance(flow.row["kind"], str) else []
        ends = plain(f"{sender} → {receiver}  ")
        rows.append(_row(f"{size(flow.sent_bytes):>7}  ", ends, Text(", ".join(about), "dim")))
    in_all = f"{plural(busiest.number, 'flow')} with {size(busiest.total_bytes)} in all"
    return _titled(f"Busiest flows, of {in_all}", rows)


def _message_rows(analysis: Analysis) -> list[Text]:
    if analysis.summary.is_capture:  # they are its evidence
        return []
    lines = message_lines(table_of(analysis, "messages"))
    return _titled("Messages sent", [_row(line) for line in lines])


def _stage_rows(summary: Summary, most: int) -> list[Text]:
    rows = [
        _row(
            f"{'' if stage.elapsed_s is None else duration(stage.elapsed_s):>8}  ",
            f"{size(stage.shuffle_read_bytes + stage.shuffle_write_bytes):>7} shuffled  ",
            ""
            if stage.longest_task_s is None
            else f"longest task {duration(stage.longest_task_s):>7}  ",
            plain(f"stage {stage.id} {stage.name or ''}  "),
            plain(operators_of(stage), "dim"),
        )
        for stage in sorted(summary.stages, key=lambda s: -(s.elapsed_s or 0))[:most]
    ]
    return _titled(f"Longest stages, of {len(summary.stages):,}", rows)


def _phase_rows(summary: Summary) -> list[Text]:
    rows = [
        _row(f"{duration(phase.start_s):>8} on  ", plain(phase.headline))
        for phase in summary.phases
    ]
    return _titled(f"The run had {len(rows)} phases", rows)


def _warnings(analysis: Analysis) -> list[str]:
    summary = analysis.summary
    missing = [
        f"{spot['name']} {spot['state']}: {spot['reason']}"
        for spot in blind_spots([s for s in summary.sensors if _may_matter(s.name, summary)])
        if spot["reason"] not in (*summary.verdict.evidence, *summary.verdict.doubts)
    ]
    return [*phrases.cautions(summary, analysis.notes), *missing]


def _may_matter(sensor: str, summary: Summary) -> bool:
    """A warning that shows on every run of some machine teaches people to skip warnings."""
    if sensor == "native_symbols":  # many kernels forbid it, and nothing rests on it
        return False
    resource, least_share = _EXPLAINS.get(sensor, (Resource.CPU, 0))
    return bool(summary.resources[resource] >= least_share)
