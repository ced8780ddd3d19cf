"""report.html: one file that needs no network."""

import shlex

import jinja2

from mlprobe import units
from mlprobe.analyzers.analysis import Analysis
from mlprobe.errors import printable
from mlprobe.views import palette

_MOST_ROWS = 20


def render(analysis: Analysis) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mlprobe.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "percent": units.percent,
        "duration": units.duration,
        "size": units.size,
        "name": palette.name_of,
    }
    flows = analysis.tables["flows"]
    return environment.get_template("report.html").render(
        summary=analysis.summary,
        notes=analysis.notes,
        command=shlex.join(analysis.command),
        lines=analysis.tables["lines"].head(_MOST_ROWS).to_dict("records"),
        flows=flows[flows.first_end].head(_MOST_ROWS).to_dict("records"),
        palette=palette,
    )
