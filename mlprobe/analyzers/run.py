"""Step two: the reduced nodes of a run become one account of it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlprobe.analyzers import roles, traffic
from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.hangs import hung_bins
from mlprobe.analyzers.ledger import fill_ledger
from mlprobe.analyzers.model import Cell, Node, Process
from mlprobe.analyzers.sharing import count_processes_once
from mlprobe.analyzers.spark.cluster import find_cluster, task_window
from mlprobe.analyzers.spark.ledger import fill_spark_ledger, follow_slots
from mlprobe.analyzers.waits import Causes, follow
from mlprobe.analyzers.window import Window, counted_time, end_of_startup, training_window
from mlprobe.recording.ranks import SIZE_VARIABLES


@dataclass
class Run:
    grid: Grid
    nodes: list[Node]
    processes: list[Process]  # those that lasted long enough to have series
    flows: pd.DataFrame
    flow_bins: pd.DataFrame
    exit_code: int | None
    window: Window
    counted: dict[Process, Series]
    hung: Series
    causes: Causes
    tasks: pd.DataFrame

    @property
    def training_s(self) -> float:
        return self.grid.time_s(self.window.end) - self.grid.time_s(self.window.start)

    @property
    def ranks(self) -> int:
        """As the launcher told them, recorded or not."""
        sizes = (
            process.variables.get(name, "") for process in self.counted for name in SIZE_VARIABLES
        )
        return max((int(size) for size in sizes if size.isdecimal()), default=1)

    def cell_seconds(self) -> Counter[Cell]:
        """The workers' time during training."""
        seconds: Counter[Cell] = Counter()
        for process, part in self.counted.items():
            seconds.update({cell: float(time @ part) for cell, time in process.cells.items()})
        return seconds

    def mean(self, series: dict[Process, Series], bins: slice = slice(None)) -> float:
        """Seconds of each counted process, as a share of their time during training."""
        total = sum(process.alive[bins] @ part[bins] for process, part in self.counted.items())
        return float(
            ratio(sum(series[p][bins] @ part[bins] for p, part in self.counted.items()), total)
        )

    def overlap(self) -> float:
        """The share of training in which the wire was busy while the workers did other things."""
        return self.mean(
            {
                p: np.minimum(
                    (p.series["wire"] - p.time(lambda c: c.resource == "network")).clip(0),
                    p.time(lambda c: c.resource in ("cpu", "cpu_queue", "gpu")),
                )
                for p in self.counted
            }
        )


def merge(nodes: list[Node], grid: Grid, timed: tuple[float, float] | None = None) -> Run:
    """`timed` is when training began and ended, in Unix time, if the job itself has said so."""
    count_processes_once(nodes)
    processes = [process for node in nodes for process in node.processes if not process.brief]
    flows, flow_bins = traffic.merge_flows(nodes)
    traffic.add_traffic(processes, flows, flow_bins, grid)
    for process in processes:
        process.ready = end_of_startup(process, grid)
    roles.assign_roles(processes)

    exit_code = _exit_code(nodes)
    tasks = pd.concat(
        [n.tasks.assign(application=n.tasks.application + 1000 * i) for i, n in enumerate(nodes)],
        ignore_index=True,
    )
    cluster = find_cluster(processes, tasks, grid)
    window = (
        task_window(cluster, grid)
        if cluster
        else training_window(processes, grid, ended_well=exit_code == 0)
    )
    if timed:
        start_s, end_s = (moment - grid.origin for moment in timed)
        first, last = map(int, grid.bin_of([start_s, end_s]))
        window = Window(min(first + 1, last), max(last, first + 1))  # whole bins only
        tasks = tasks[(tasks.end_s > start_s) & (tasks.start_s < end_s)]
    for node in nodes:
        sensors = node.sensors
        sees_flows = not ((sensors.name == "flows") & (sensors.state == "off")).any()
        for process in node.processes:
            if not process.brief:
                fill_ledger(process, window, grid, sees_flows)
    counted = counted_time(processes, window, grid)
    if cluster:
        counted = {p: part * p.slots for p, part in counted.items() if p in cluster.executors}
        hung = grid.zeros()
        causes = follow_slots(cluster, fill_spark_ledger(cluster, grid), counted, grid)
    else:
        hung = hung_bins(processes, window, grid, ended_well=exit_code == 0)
        causes = follow(processes, counted, hung)
    return Run(
        grid, nodes, processes, flows, flow_bins, exit_code, window, counted, hung, causes, tasks
    )


def _exit_code(nodes: list[Node]) -> int | None:
    """The first failure, as a shell would show it. Success has to be known of every node."""
    codes = [node.exit_code for node in nodes if not node.header.reached_as]
    if failure := next(filter(None, codes), None):
        return failure if failure > 0 else 128 - failure
    return None if None in codes or not codes else 0
