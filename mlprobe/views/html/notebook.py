"""A profile inside a notebook: a card of plain HTML, which needs no script and no style sheet."""

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.hot_lines import workers_lines
from mlprobe.views.html.page import render_page

_MOST_LINES = 5


def render(analysis: Analysis) -> str:
    lines = workers_lines(analysis)[:_MOST_LINES]
    return render_page("notebook.html", summary=analysis.summary, notes=analysis.notes, lines=lines)
