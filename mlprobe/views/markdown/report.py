"""A report as Markdown, for a pull request or a coding assistant."""

import shlex
from typing import Any

from mlprobe.analyzers.summary import Analysis, FindingRow
from mlprobe.analyzers.tables.hot_lines import others_lines, workers_lines
from mlprobe.analyzers.tables.inside import slowest_operators
from mlprobe.units import duration, percent
from mlprobe.views.markdown import markup
from mlprobe.views.palette import name_of
from mlprobe.views.wording import inside_phrases, phrases, trace_phrases
from mlprobe.views.wording.story import story_of

_SMALLEST_SHARE = 0.01


def report_text(analysis: Analysis) -> str:
    summary = analysis.summary
    story, verdict = story_of(summary), summary.verdict
    blocks = [f"## {markup.text(verdict.headline)}"]
    blocks += (f"> **{markup.prose(alert)}**" for alert in story.alerts)
    facts = [f"Command: {markup.code(shlex.join(analysis.command))}"] if analysis.command else []
    facts += (f"Input: {markup.code(source)}" for source in analysis.sources)
    facts.append(f"Run: {markup.text(', '.join(phrases.extent(summary)))}")
    if story.speed:
        facts.append(f"Speed: {markup.text(', '.join(story.speed))}")
    if story.breakdown:
        axis, shares = story.breakdown
        parts = (f"{name_of(key)} {percent(share)}" for key, share in shares.items())
        facts.append(f"Time by {axis}: {', '.join(parts)}")
    if story.confidence:
        facts.append(
            " ".join(
                [f"Confidence in the cause: {story.confidence}.", *map(markup.prose, story.doubts)]
            )
        )
    blocks.append(markup.bullets(facts))

    blocks.append("### What was found" if story.found_nothing else "### What to do")
    if story.finding:
        blocks.append(markup.prose(story.finding.message))
    blocks += _remedy(story.advice, story.found)
    if story.gain:
        blocks.append(f"**Gain:** {markup.prose(story.gain)}")
    if story.what_ifs:
        blocks.append(markup.bullets(map(markup.text, story.what_ifs)))
    for found, fix in story.others:
        blocks.append(f"### Also: {phrases.title_of(found.kind)}")
        blocks += [markup.prose(found.message), *_remedy(fix, found)]

    evidence = [verdict.bridge, story.spark, *story.evidence]
    evidence += phrases.cautions(summary, analysis.notes)
    if any(evidence):
        blocks += ["### Evidence", markup.bullets(map(markup.prose, filter(None, evidence)))]
    for who, stuck in phrases.stack_groups(story.found.stacks if story.found else []):
        blocks += [f"The stack of {markup.text(who)}:", markup.fenced("\n".join(stuck.stack))]
    return markup.joined([*blocks, *_where(analysis)])


def _remedy(advice: str | None, found: FindingRow | None) -> list[str]:
    if not advice:
        return []
    if not found or not found.remedy:
        return [markup.prose(advice)]
    about = f"(Remedy `{found.remedy}`, with the effect `{found.effect}`.)"
    return [f"{markup.prose(advice)} {about}", markup.fenced(found.change) if found.change else ""]


def _where(analysis: Analysis) -> list[str]:
    summary = analysis.summary

    def line_rows(lines: list[dict[str, Any]], figure: Any) -> list[list[str]]:
        return [
            [
                figure(line),
                markup.cell(phrases.place(line["file"], line["line"])),
                markup.cell(line["source"] or line["function"]),
            ]
            for line in lines
            if line["share"] >= _SMALLEST_SHARE
        ]

    lines = line_rows(workers_lines(analysis), lambda line: percent(line["share"]))
    others = line_rows(
        others_lines(analysis, markup.MOST_ROWS), lambda line: duration(line["seconds"])
    )
    operators = [
        [
            percent(share),
            markup.cell(name),
            markup.cell(inside_phrases.module_name(largest)),
            markup.text(inside_phrases.operands(largest)),
        ]
        for name, share, largest in slowest_operators(summary)
        if share >= _SMALLEST_SHARE
    ]
    traced = (summary.trace.kernels or summary.trace.operators) if summary.trace else []
    calls = [
        [percent(row.share), markup.cell(trace_phrases.short_name(row.name))] for row in traced
    ]
    stages = [
        [duration(stage.elapsed_s), str(stage.id), markup.cell(stage.name or "")]
        for stage in sorted(summary.stages, key=lambda stage: -(stage.elapsed_s or 0))
        if stage.elapsed_s
    ]
    return [
        markup.table("Slowest lines", ["Share", "Line", "Code"], lines),
        markup.table("Lines of other processes", ["Time", "Line", "Code"], others),
        markup.table("Slowest operators", ["Share", "Operator", "Mostly in", "Tensors"], operators),
        markup.table("Slowest in the trace", ["Share", "Name"], calls),
        markup.table("Longest stages", ["Time", "Stage", "Call"], stages),
    ]
