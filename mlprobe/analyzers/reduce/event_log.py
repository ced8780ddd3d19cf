"""A Spark event log that has no recording beside it, as a node with one process and no samples."""

from dataclasses import replace

import numpy as np

from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.reduce.model import Code, Holdings, Kernel, Node, Process, State
from mlprobe.analyzers.reduce.node import reduce
from mlprobe.analyzers.reduce.stacks import UNSEEN
from mlprobe.analyzers.reduce.tasks import most_at_once, spark_settings
from mlprobe.analyzers.summary import Sensor, unread
from mlprobe.importers.spark_log import SparkLog
from mlprobe.recording.header import Header
from mlprobe.recording.reader import Recording, as_table
from mlprobe.recording.schema import TABLES

BLIND = (
    "A log alone has no stacks, scheduler state or TCP state. It cannot show serialization within"
    " tasks, Python workers, what the driver did, or whether a fetch waited on the wire or on a"
    " peer."
)
# Spark's timers count milliseconds.
_TICKS_PER_S = 1000


def reduce_log(log: SparkLog) -> tuple[Node, Grid]:
    tables = {name: as_table(layout, log.cells.get(name, [])) for name, layout in TABLES.items()}
    raw = tables["spark_tasks"]
    times_s = np.r_[tables["spark_applications"].t_us, raw.launch_us, raw.finish_us] / 1e6
    origin = times_s.min() if len(times_s) else 0.0
    grid = Grid(origin, times_s.max(initial=0) - origin)
    node = reduce(Recording(Header(node="", started_at=0, command=[]), tables, log.complete), grid)

    span_s = (node.tasks.start_s.min(), node.tasks.end_s.max()) if len(raw) else (0, 0)
    slots = grid.zeros()
    for serial, rows in tables["spark_executors"].groupby("executor"):
        added_s, removed_s, *_ = np.clip([*(rows.t_us / 1e6 - origin), np.inf], *span_s)
        count = rows.slots.iloc[0]
        count = count if count >= 0 else most_at_once(node.tasks[node.tasks.executor == serial])
        slots += grid.spread(added_s, removed_s) * count
    alive, none = grid.spread(*span_s), grid.zeros()
    samples = as_table("start_s span_s stack", [])
    application = Process(
        *("", 0, [], {}, 0, grid.wall_s, 0, 0),
        kernel=Kernel(alive, np.zeros((grid.bins, len(State))), *[none] * 10),
        code=Code({UNSEEN: alive}, {}, none, none, none, samples),
        jvm={},
        holdings=Holdings(frozenset({"pyspark"})),
        brief_children_cpu=none,
        settings=spark_settings(tables),
    )
    losses = " ".join(log.losses) or None
    sensors = [
        Sensor(None, "spark_event_log", "partial" if losses else "ok", losses),
        *unread(BLIND),
    ]
    machine = replace(node.machine, ticks=alive * _TICKS_PER_S, logged_slots=slots)
    return replace(node, lives=[application], machine=machine, sensors=sensors), grid
