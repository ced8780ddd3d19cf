"""From the nodes to a `Run`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import FULL, Grid, Series, ratio
from mlprobe.analyzers.merge.datagrams import merge_datagrams
from mlprobe.analyzers.merge.executors import Executor, find_executors, start_of_call_s
from mlprobe.analyzers.merge.family import Family, spans_nodes, without_copies
from mlprobe.analyzers.merge.gpu_ranks import waiting_parts, with_wires_of_nodes
from mlprobe.analyzers.merge.line_accuracy import why_no_lines
from mlprobe.analyzers.merge.main_stretch import Span
from mlprobe.analyzers.merge.restarts import attempts, gaps_between, restart_count
from mlprobe.analyzers.merge.roles import Behaviour, Decision, decide_roles
from mlprobe.analyzers.merge.steps import JobSteps, merge_steps
from mlprobe.analyzers.merge.traffic import Traffic, merge_flows, traffic_of
from mlprobe.analyzers.merge.window import (
    Window,
    counted_time,
    end_of_startup,
    task_window,
    training_window,
)
from mlprobe.analyzers.reduce.model import Node, Process, ProcessLifetime, TraceFacts
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.analyzers.vocabulary import Role, Unit
from mlprobe.recording.ranks import SIZE_VARIABLES

# TCP provokes a few losses to find a link's speed. This part of its segments is far more.
_LOSSY, _FEWEST_LOSSES = 0.005, 10


@dataclass(frozen=True)
class Run:
    grid: Grid
    nodes: list[Node]
    exit_code: int | None
    family: Family
    flows: pd.DataFrame
    flow_bins: pd.DataFrame
    udp_flows: pd.DataFrame
    all_tasks: pd.DataFrame
    traffic: dict[Process, Traffic]
    behaviours: dict[Process, Behaviour]
    executors: dict[Process, Executor]
    decisions: dict[Process, Decision]
    ranks: dict[Process, int | None]  # of the workers
    steps: JobSteps | None
    steps_reason: str | None  # why there are none
    window: Window
    # The workers that each process stands for in each bin: 1 during training, or its task slots.
    counted: dict[Process, Series]

    @property
    def processes(self) -> list[Process]:
        return list(self.decisions)

    @cached_property
    def restarts(self) -> int:
        return restart_count(self.nodes, self.ranks)

    def without_training(self) -> "Run":
        reason = "The job failed before its first step."
        window = Window.of_bins(0, 0, self.grid)
        return replace(self, steps=None, steps_reason=reason, window=window, counted={})

    @cached_property
    def tasks(self) -> pd.DataFrame:
        """Those of training. The ones that load the data may come before its first step."""
        tasks, window = self.all_tasks, self.window
        if not (self.steps and self.steps.fixes_window):
            return tasks
        return tasks[(tasks.end_s > window.start_s) & (tasks.start_s < window.end_s)]

    @property
    def is_log(self) -> bool:
        """Whether a Spark event log is all there is."""
        return self.nodes[0].machine.logged_slots is not None

    @property
    def trace(self) -> TraceFacts | None:
        """Where profiler traces are all there is."""
        return self.nodes[0].machine.trace

    @property
    def world_size(self) -> int:
        """The number of ranks that the launcher told of, recorded or not."""
        sizes = (p.variables.get(name, "") for p in self.counted for name in SIZE_VARIABLES)
        return max((int(size) for size in sizes if size.isdecimal()), default=1)

    @property
    def wire(self) -> float:
        """The share of training in which a worker had bytes on the way."""
        return self.mean(lambda process: self.traffic[process].wire)

    @cached_property
    def spans_nodes(self) -> bool:
        return spans_nodes(self.nodes)

    @cached_property
    def has_gpu_ranks(self) -> bool:
        """Whether workers on GPUs have others to exchange with, recorded or not."""
        on_gpus = any(process.holdings.gpu for process in self.counted)
        return on_gpus and max(len(self.counted), self.world_size) > 1

    @cached_property
    def gpu_waiting(self) -> dict[Process, float]:
        return waiting_parts([p for p in self.ranks if p in self.counted], self.steps, self.window)

    def uses(self, *libraries: str) -> bool:
        return any(process.holdings.libraries.intersection(libraries) for process in self.counted)

    def role(self, life: ProcessLifetime) -> Role:
        return self.decisions[life].role if isinstance(life, Process) else Role.OTHER

    def having(self, *roles: Role) -> list[Process]:
        return [process for process, one in self.decisions.items() if one.role in roles]

    def slots(self, process: Process) -> int:
        return self.executors[process].slots if process in self.executors else 1

    def worker_count(self) -> int:
        """The most at once, so that a rank which was restarted counts once."""
        present = ((self.counted[p] > 0) * self.slots(p) for p in self.ranks if p in self.counted)
        return int(sum(present, self.grid.zeros()).max()) or len(self.ranks)

    def sensor_is(self, name: str, *states: str) -> bool:
        return any(s.name == name and s.state in states for n in self.nodes for s in n.sensors)

    def rate(self, series: Series) -> float:
        """Its mean for each second of training."""
        bins = self.window.bins
        length_s = self.grid.time_s(bins.stop) - self.grid.time_s(bins.start) - self.window.paused_s
        return float(ratio(series[bins] @ self._training_parts[bins], length_s))

    @cached_property
    def _training_parts(self) -> Series:
        return self.window.parts(self.grid)

    def mean(self, seconds: Callable[[Process], Series], bins: slice = slice(None)) -> float:
        """As a share of the workers' time during training."""
        parts = self.counted.items()
        whole = sum(process.alive[bins] @ part[bins] for process, part in parts)
        return float(ratio(sum(seconds(p)[bins] @ part[bins] for p, part in parts), whole))

    @cached_property
    def lines_reason(self) -> str | None:
        """Why the workers' lines are left out."""
        return why_no_lines(self.counted)

    def stack_seconds(self, process: Process) -> list[tuple[Stack, float]]:
        """During training, if they can be trusted line by line."""
        if self.lines_reason and process in self.counted:
            return []
        return self.rough_stack_seconds(process)

    def rough_stack_seconds(self, process: Process) -> list[tuple[Stack, float]]:
        """During training, however many were lost."""
        ready_s = self.grid.time_s(self.behaviours[process].ready)
        start_s, end_s = max(self.window.start_s, ready_s), self.window.end_s
        for gap in self.window.gaps:  # a worker lives through one attempt
            if process in self.ranks and process.start_s < gap.start_s:
                end_s = min(end_s, gap.start_s)
            elif process in self.ranks:
                start_s = max(start_s, gap.end_s)
        return process.code.stack_seconds(start_s, end_s)

    @cached_property
    def _nodes_by_host(self) -> dict[str, list[Node]]:
        by_host: dict[str, list[Node]] = {}
        for node in self.nodes:
            by_host.setdefault(node.host, []).append(node)
        return by_host

    def sharing_cores(self, node: Node) -> list[Node]:
        """The nodes that may run on a core of this one's, with itself."""
        own = node.machine.allotted
        return [
            other
            for other in self._nodes_by_host[node.host]
            if not own or not other.machine.allotted or own & other.machine.allotted
        ]

    def foreign_cores(self, node: Node) -> float:
        """What other programs used of the job's cores, if that left them full."""
        busy = self.rate(node.busy)
        if busy <= FULL * node.cores:
            return 0
        own = (process for other in self.sharing_cores(node) for process in other.processes)
        return busy - sum(self.rate(process.cpu) for process in own)

    @cached_property
    def lossy_flows(self) -> pd.DataFrame:
        """The totals of those that lose packets with no queue to overflow, with their `part` of
        all the time for which bytes were on the way."""
        columns = ["retransmits", "sent_segments", "outbound_s", "queued_s"]
        flows = self.flow_bins_in_window().groupby("flow")[columns].sum()
        loses = flows.retransmits >= np.maximum(_LOSSY * flows.sent_segments, _FEWEST_LOSSES)
        lossy = flows[loses & (flows.queued_s < flows.outbound_s / 2)]
        return lossy.assign(part=ratio(lossy.outbound_s, flows.outbound_s.sum()))

    def flow_bins_in_window(self) -> pd.DataFrame:
        during = self.window.bins
        return self.flow_bins[self.flow_bins.bin.between(during.start, during.stop - 1)]


def merge(nodes: list[Node], grid: Grid) -> Run:
    nodes = without_copies(nodes)
    family, exit_code = Family(nodes), _exit_code(nodes)
    processes = [process for node in nodes for process in node.processes]
    flows, flow_bins = merge_flows(nodes)
    traffic = traffic_of(processes, flows, flow_bins, grid, spans_nodes(nodes))
    tasks = pd.concat(
        [n.tasks.assign(application=n.tasks.application + 1000 * i) for i, n in enumerate(nodes)],
        ignore_index=True,
    )
    executors = find_executors(nodes, family, tasks, grid)
    ready: dict[ProcessLifetime, int] = {
        p: end_of_startup(p, traffic[p].job_bytes, grid) for p in traffic if p not in executors
    }
    # A first step may import and compile for longer than all the rest take.
    for life, series in (pair for node in nodes for pair in node.steps.items()):
        if life in ready and isinstance(series, StepSeries) and series.confirmed:
            ready[life] = min(ready[life], int(grid.bin_of(series.start_s)))
    behaviours = {p: Behaviour(p, own, ready.get(p, 0)) for p, own in traffic.items()}
    decisions = decide_roles(behaviours, family, executors)
    roles = {behaviours[process]: decision.role for process, decision in decisions.items()}
    workers = {p: None for p, decision in decisions.items() if decision.role is Role.WORKER}

    ranks = {worker: family.rank(worker, workers) for worker in workers}
    if executors:
        window = task_window(executors, tasks, grid)
    else:
        window = training_window(roles, grid, ended_well=exit_code == 0)
    own_roles = {process: decision.role for process, decision in decisions.items()}
    steps = merge_steps(nodes, own_roles, ranks, window, is_spark=bool(executors))
    if isinstance(steps, JobSteps) and steps.fixes_window:
        window = Window.of_times(*steps.span_s(window, exit_code), grid)
    saw_loop = isinstance(steps, JobSteps) and steps.unit != Unit.SPARK_JOB
    if executors and not saw_loop:
        begun_s = start_of_call_s(processes, window.start_s, window.end_s)
        if begun_s < window.start_s:
            window = Window.of_times(begun_s, window.end_s, grid)
    if not executors and len(teams := attempts(ranks)) > 1:
        by_steps = isinstance(steps, JobSteps) and steps.fixes_window
        spans = [
            _counted_span(team, nodes)
            if by_steps
            else training_window({behaviours[p]: Role.WORKER for p in team}, grid, True).span
            for team in teams
        ]
        window = window._replace(gaps=gaps_between([*filter(None, spans)], window.span))
    counted = {p: part * window.stretch for p, part in counted_time(roles, window, grid).items()}
    if executors:
        slots = {p: np.round(ratio(e.slot_time, p.alive), 6) for p, e in executors.items()}
        counted = {p: part * slots[p] for p, part in counted.items() if p in slots}
    job_steps = steps if isinstance(steps, JobSteps) else None
    traffic |= with_wires_of_nodes([p for p in ranks if p in counted], traffic, job_steps)
    return Run(
        *(grid, nodes, exit_code, family, flows, flow_bins, merge_datagrams(nodes), tasks),
        *(traffic, behaviours, executors, decisions),
        ranks=ranks,
        steps=job_steps,
        steps_reason=steps if isinstance(steps, str) else None,
        window=window,
        counted=counted,
    )


def _counted_span(team: list[Process], nodes: list[Node]) -> Span | None:
    found = (node.steps.get(worker) for node in nodes for worker in team)
    if not (series := [one for one in found if isinstance(one, StepSeries)]):
        return None
    return Span(min(one.start_s for one in series), max(one.end_s for one in series))


def _exit_code(nodes: list[Node]) -> int | None:
    """The first failure, as a shell would show it. Success has to be known of every node."""
    codes = [node.exit_code for node in nodes if not node.header.reached_as]
    if failure := next(filter(None, codes), None):
        return failure if failure > 0 else 128 - failure
    return None if None in codes or not codes else 0
