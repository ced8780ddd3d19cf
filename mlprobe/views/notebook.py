"""A profile inside a notebook: a card of plain HTML, which needs no script and no style sheet."""

import linecache

from msgspec.structs import replace

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.hot_lines import workers_lines
from mlprobe.recording.masking.source import mask_source
from mlprobe.views.page import render_page

_MOST_LINES = 5


def render(analysis: Analysis) -> str:
    lines = workers_lines(analysis)[:_MOST_LINES]
    return render_page("notebook.html", summary=analysis.summary, notes=analysis.notes, lines=lines)


def with_cell_sources(analysis: Analysis) -> Analysis:
    """A cell is in no file that an agent could read. Only its own process has the text."""

    def text(file: str, line: int, source: str) -> str:
        if source or file not in linecache.cache:
            return source
        return mask_source(linecache.getline(file, line).strip())

    tables = {
        name: table.assign(source=[*map(text, table.file, table.line, table.source)])
        for name, table in analysis.tables.items()
        if "source" in table and len(table)
    }
    summary = analysis.summary
    lines = [
        replace(line, source=text(line.file, line.line, line.source)) for line in summary.lines
    ]
    return replace(analysis, summary=replace(summary, lines=lines), tables=analysis.tables | tables)
