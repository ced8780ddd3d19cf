"""Every table that a run has, whatever it was read from. docs/export.md describes the columns."""

from typing import Any

import pandas as pd

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.timeline import USAGE
from mlprobe.analyzers.vocabulary import Activity, Resource, Section
from mlprobe.errors import printable

# A table always has these columns, even if it has no rows. It may have more.
COLUMNS = {
    "ledger": "activity enclosing resource seconds share",
    "costs": "path section activity resource cause waited_for seconds share",
    "activities": f"node pid start_s end_s {' '.join(Activity)}",
    "resources": f"node pid start_s end_s {' '.join(Resource)}",
    "sections": f"node pid start_s end_s {' '.join(Section)}",
    "usage": f"node start_s end_s {' '.join(USAGE)}",
    "steps": "node pid rank start_s end_s count step_s",
    "lines": "role file line function source activity seconds share",
    "code": "node pid role activity seconds file line function source call frames sources",
    "flows": (
        "node pid local remote sent_bytes received_bytes kind peer_node loopback rtt_us"
        " retransmits first_end protocol"
    ),
    "traffic": "flow start_s end_s sent_bytes received_bytes",
    "memory": "node start_s end_s job_bytes used_bytes limit_bytes",
    "process_memory": "node pid start_s end_s held_bytes",
    "messages": "protocol up_to_bytes count bytes",
    "nodes": "node cores quota_cores memory_bytes kernel addresses complete recording_cpu_s",
    "processes": "node pid command role rank cpu_s",
    "stages": (
        "id attempt name tasks start_s end_s run_s cpu_s gc_s deserialize_s shuffle_read_bytes"
        " shuffle_write_bytes longest_task_s"
    ),
    "gpu_time": (
        "rank device span_s compute_s communication_s exposed_communication_s idle_s copy_s"
    ),
    "kernels": "name count total_s share",
    "operators": "name count total_s share",
    "collectives": "rank operation bytes group_size start_s end_s transfer_s wait_s late_rank",
    "what_if": "change factor wall_s low_s high_s reason label saved_share",
    "findings": "kind node cost_s message fix saved_share remedy effect change at",
    "stalls": "start_s duration_s node pid at",
    "clocks": "node ahead_s error_s",
    "sensors": "node name state reason",
}
_IN_SUMMARY = (
    "processes",
    "stages",
    "what_if",
    "findings",
    "stalls",
    "clocks",
    "sensors",
    "gpu_time",
)
_WHOLE_NUMBERS = ("pid", "rank", "tasks")


def tables_of(analysis: Analysis) -> dict[str, pd.DataFrame]:
    return analysis.tables | {name: table_of(analysis, name) for name in COLUMNS}


def table_of(analysis: Analysis, name: str) -> pd.DataFrame:
    """The analysis's own table, or else one made from its summary, or else an empty one."""
    columns = COLUMNS[name].split()
    table = analysis.tables.get(name)
    if table is None or table.columns.empty:
        rows = getattr(analysis.summary, name) if name in _IN_SUMMARY else []
        table = _from_rows([row.as_dict() for row in rows], columns)
    return table.assign(**{column: None for column in columns if column not in table})


def _from_rows(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    cells = [[_encodable(row.get(column)) for column in columns] for row in rows]
    table = pd.DataFrame(cells, columns=columns)
    return table.astype({column: "Int64" for column in _WHOLE_NUMBERS if column in table})


def _encodable(value: Any) -> Any:
    """Arrow, which backs pandas' strings, refuses bytes that were not UTF-8."""
    return printable(value) if isinstance(value, str) else value
