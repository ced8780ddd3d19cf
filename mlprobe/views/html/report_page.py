"""report.html: the verdict first, then everything that it rests on."""

import shlex

from mlprobe.analyzers.summary import Analysis, records
from mlprobe.analyzers.tables import breakdown
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.analyzers.tables.directed_flows import busiest_flows
from mlprobe.analyzers.tables.flames import flames
from mlprobe.analyzers.tables.hot_lines import others_lines, workers_lines
from mlprobe.analyzers.tables.inside import module_trees
from mlprobe.analyzers.tables.matrix import traffic_matrix
from mlprobe.analyzers.tables.memory import memory_chart
from mlprobe.analyzers.tables.messages import with_shares
from mlprobe.analyzers.tables.stage_chart import stage_chart
from mlprobe.analyzers.tables.step_chart import step_chart
from mlprobe.analyzers.tables.timeline import timeline
from mlprobe.analyzers.tables.traffic import DIRECTIONS, flow_timeline
from mlprobe.analyzers.vocabulary import Activity, Resource
from mlprobe.views import palette
from mlprobe.views.html.page import render_page

_SCRIPTS = (
    "echarts/echarts.min.js",
    *(f"{name}.js" for name in ("charts", "zoom", "tables", "trends", "timeline", "stages")),
    *(f"{name}.js" for name in ("matrix", "flames", "report")),
)
_MOST_LINES = 30
# A row costs the page about 400 bytes. Exports have them all.
_MOST_ROWS = 2500


def render(analysis: Analysis) -> str:
    summary, tables = analysis.summary, tables_of(analysis)
    charts = {
        "timeline": timeline(tables) or flow_timeline(tables),
        "steps": step_chart(summary, tables),
        "stages": stage_chart(summary.stages),
        "memory": memory_chart(summary, tables),
        "end_s": summary.wall_s or 0,
        "matrix": traffic_matrix(tables),
        "flames": flames(tables),
        "training": summary.training.as_dict(),
        "phases": [phase.as_dict() for phase in summary.phases],
        "stalls": [stall.as_dict() for stall in summary.stalls],
        "colours": {
            "activities": palette.ACTIVITY_COLOURS,
            "resources": palette.RESOURCE_COLOURS,
            "sections": palette.SECTION_COLOURS,
            "processes": palette.PROCESS_COLOURS,
            "directions": palette.DIRECTION_COLOURS,
        },
        "names": {key: palette.name_of(key) for key in (*Activity, *Resource, *DIRECTIONS)},
    }
    return render_page(
        "report.html",
        _SCRIPTS,
        summary=summary,
        notes=analysis.notes,
        command=shlex.join(analysis.command or analysis.sources),
        charts=charts,
        ledger=breakdown.activity_by_resource(tables["ledger"]),
        lines=workers_lines(analysis),
        modules=module_trees(summary),
        others_lines=others_lines(analysis, _MOST_LINES),
        hot_spots=records(breakdown.hot_spots(tables, "serialization").head(_MOST_LINES)),
        serialization_within=breakdown.serialization_within(tables["ledger"]),
        flows=busiest_flows(tables["flows"], summary, _MOST_ROWS),
        messages=records(with_shares(tables["messages"])),
        capture=summary.is_capture,
        stages=sorted(summary.stages, key=lambda stage: -(stage.elapsed_s or 0))[:_MOST_ROWS],
        nodes=records(tables["nodes"]),
        processes=sorted(summary.processes, key=lambda p: -(p.cpu_s or 0))[: _MOST_ROWS // 4],
        blind_spots=breakdown.blind_spots(summary.sensors),
    )
