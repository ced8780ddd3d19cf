"""What `mlprobe predict` found, as a page with plots."""

import shlex
from typing import Any

from mlprobe.errors import printable
from mlprobe.predict.limit import NAMES
from mlprobe.units import money
from mlprobe.views.html.page import render_page
from mlprobe.views.wording import forecast_phrases

_SCRIPTS = ("echarts/echarts.min.js", "charts.js", "forecast.js")
_MOST_RANKED = 40


def render(answer: dict[str, Any], arguments: list[str]) -> str:
    charts: dict[str, Any] = {}
    if "predictions" in answer:
        charts["scaling"] = {
            "curve": answer["curve"],
            "limit": answer["scaling"]["workers"],
            "baseline": forecast_phrases.has_baseline(answer),
            "measured": [run for run in answer["cross_validation"]["runs"] if run["fraction"] == 1],
            "parts": [
                (part, NAMES.get(part, part), forecast_phrases.PART_COLOURS[part])
                for part in forecast_phrases.visible_parts(answer)
            ],
        }
    elif search := answer.get("search"):
        rows = [
            row
            | {
                "name": printable(f"{row['workers']} × {row['machine']}"),
                "price": money(row["cost"], search["currency"]),
                "remark": forecast_phrases.remark(row, search),
            }
            for row in search["ranking"]
        ]
        charts = {"choices": search | {"ranking": rows}} if rows else {}
    return render_page(
        "forecast.html",
        _SCRIPTS if charts else (),
        answer=answer,
        arguments=shlex.join(arguments),
        charts=charts,
        words=forecast_phrases,
        money=money,
        most_ranked=_MOST_RANKED,
    )
