"""From recordings to an `Analysis`."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import pandas as pd

from mlprobe.analyzers import tables
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.model import Node
from mlprobe.analyzers.reduce import reduce
from mlprobe.analyzers.run import merge
from mlprobe.analyzers.spark.log_alone import summarize_log
from mlprobe.analyzers.summary import summarize
from mlprobe.importers.spark_log import SparkLog
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.reader import as_table, read
from mlprobe.recording.schema import TABLES

# Below this, starting a pool takes longer than reducing.
_POOL_BYTES = 4 << 20


@dataclass
class Analysis:
    summary: dict[str, Any]
    command: list[str]
    tables: dict[str, pd.DataFrame]
    # What the reader should know about the inputs, such as runs that were left out.
    notes: list[str] = field(default_factory=list)


def analyze(files: list[ChunkFile], timed: tuple[float, float] | None = None) -> Analysis:
    origin = min(file.header.started_at for file in files)
    grid = Grid(origin, max(file.ended_at for file in files) - origin)
    files = sorted(files, key=lambda file: (len(file.header.node), file.header.node))
    paths = [file.path for file in files]
    if len(paths) > 1 and sum(map(os.path.getsize, paths)) > _POOL_BYTES:
        with ProcessPoolExecutor() as pool:
            nodes = list(pool.map(_reduce_file, paths, repeat(grid)))
    else:
        nodes = [_reduce_file(path, grid) for path in paths]
    return analyze_reduced(nodes, grid, timed)


def analyze_reduced(
    nodes: list[Node], grid: Grid, timed: tuple[float, float] | None = None
) -> Analysis:
    run = merge(nodes, grid, timed)
    flows, code = tables.flow_table(run), tables.code_table(run)
    lines = tables.line_table(code, run)
    return Analysis(
        summary=summarize(run, flows, lines),
        command=nodes[0].header.command,
        tables={"flows": flows, "code": code, "lines": lines} | tables.view_tables(run),
    )


def analyze_spark_log(log: SparkLog) -> Analysis:
    spark = (table for table in TABLES if table.startswith("spark_"))
    tables = {table: as_table(TABLES[table], log.cells.get(table, [])) for table in spark}
    return Analysis(summarize_log(tables, log.complete), [], {}, log.notes)


def _reduce_file(path: Path, grid: Grid) -> Node:
    return reduce(read(path), grid)
