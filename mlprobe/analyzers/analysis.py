"""From recordings to an `Analysis`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mlprobe.analyzers import alignment, engines, tables
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.model import Node
from mlprobe.analyzers.reduce import reduce
from mlprobe.analyzers.run import merge
from mlprobe.analyzers.spark.log_alone import summarize_log
from mlprobe.analyzers.stacks import Stack
from mlprobe.analyzers.summary import summarize
from mlprobe.importers.spark_log import SparkLog
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.pieces import read_outline, read_pieces
from mlprobe.recording.reader import as_table
from mlprobe.recording.schema import TABLES

# Is told what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


@dataclass
class Analysis:
    summary: dict[str, Any]
    command: list[str]
    tables: dict[str, pd.DataFrame]
    # What the reader should know about the inputs, such as runs that were left out.
    notes: list[str] = field(default_factory=list)


def analyze(
    files: list[ChunkFile],
    timed: tuple[float, float] | None = None,
    engine: engines.Engine = engines.local,
    progress: Progress = lambda *_: None,
) -> Analysis:
    files = sorted(files, key=lambda file: (len(file.header.node), file.header.node))
    paths, names = [file.path for file in files], [file.header.node for file in files]

    def each(doing: str, function: Callable[[Path], Any]) -> Iterable[Any]:
        progress(doing, 0, len(paths))
        for done, result in enumerate(engine(function, paths), 1):
            progress(doing, done, len(paths))
            yield result

    offsets = {}
    if len(set(names)) > 1:
        ends = each("Aligning clocks", alignment.flow_ends)
        offsets = alignment.offsets(list(zip(names, ends, strict=True)))
    ahead_s = {node: offset.ahead_s for node, offset in offsets.items()}
    origin = min(file.header.started_at - ahead_s.get(file.header.node, 0) for file in files)
    end = max(file.ended_at - ahead_s.get(file.header.node, 0) for file in files)
    grid = Grid(origin, end - origin, len(files))

    nodes = []
    shared: dict[Stack, Stack] = {}
    moved_s = {node: seconds for node, seconds in ahead_s.items() if seconds}
    for node in each("Reducing recordings", partial(_reduce_file, grid, moved_s)):
        nodes.append(node)
        # Nodes mostly run the same code, so one copy of each stack saves most of their memory.
        its_own = {id(stack): stack for process in node.processes for stack in process.stacks}
        its_own = {key: shared.setdefault(stack, stack) for key, stack in its_own.items()}
        for process in node.processes:
            process.stacks = [its_own[id(stack)] for stack in process.stacks]
    progress("Following the waits", 0, 0)
    analysis = analyze_reduced(nodes, grid, timed)
    analysis.summary["clocks"] = alignment.clock_rows(offsets)
    analysis.summary["sensors"] += alignment.sensor_rows(offsets)
    return analysis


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


def _reduce_file(grid: Grid, ahead_s: dict[str, float], path: Path) -> Node:
    file = ChunkFile(path)
    file.header.started_at -= ahead_s.get(file.header.node, 0)
    outline = read_outline(file)
    return reduce(outline, grid, read_pieces(file, outline))
