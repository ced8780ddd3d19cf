"""Turns the paths that `mlprobe predict` is given into timed runs."""

import math
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlprobe.analyzers.inputs import analyze_each_run, analyze_paths
from mlprobe.analyzers.summary import Analysis
from mlprobe.compare.cautions import unsound
from mlprobe.errors import MlprobeError
from mlprobe.importers.quantities import fraction_unit, typed
from mlprobe.importers.sheets import Machine, Timing, read_timings
from mlprobe.predict.recorded import timing_of
from mlprobe.recording.schema import SUFFIX
from mlprobe.units import plural


@dataclass
class Runs:
    timings: list[Timing] = field(default_factory=list)
    last_recorded: Analysis | None = None
    notes: list[str] = field(default_factory=list)


def runs_at(arguments: list[str]) -> Runs:
    """Each is a table, or recordings with labels: `run`, `run@25%`, `run@0.25@m5.large`."""
    runs, unlabelled = Runs(), 0
    for argument in arguments:
        path, fraction, machine = _labelled(argument)
        if not os.path.isdir(path) and path.suffix != SUFFIX:
            if os.path.exists(path) and (fraction or machine):
                raise MlprobeError(f"{argument}: a table has columns for that. Leave out the @.")
            runs.timings += read_timings(path)
            continue
        for analysis in _analyses(path, runs.notes):
            if problem := unsound([analysis.summary]):
                raise MlprobeError(f"a run in {path} {problem}, so it does not show the whole job.")
            if not analysis.summary.workers:
                raise MlprobeError(f"a run in {path} has no workers. `mlprobe report` says why.")
            runs.timings.append(timing_of(analysis, fraction or 1, machine))
            runs.last_recorded = analysis
            unlabelled += not fraction
    if len({timing.counts_cores for timing in runs.timings}) > 1:
        raise MlprobeError("some of these runs count cores, and others workers. Use one measure.")
    if unlabelled and len(runs.timings) > 1:
        runs.notes.append(
            f"Taken to be on all of the data: {plural(unlabelled, 'recorded run')}. For a part of"
            " it, write RUN@0.25."
        )
    return runs


def on_one_type(runs: Runs) -> list[Timing]:
    """Only runs on the same machines lie on one curve."""
    types = Counter((timing.machine or "").casefold() for timing in runs.timings)
    usual = types.most_common(1)[0][0]
    chosen = [timing for timing in runs.timings if (timing.machine or "").casefold() == usual]
    if len(types) > 1:
        runs.notes.append(
            f"This is for {chosen[0].machine or 'the unnamed machines'}, which has most runs. To"
            " compare the types, add --machines."
        )
    if chosen[0].counts_cores:
        runs.notes.append("The table counts cores, so a worker here is one core.")
    return chosen


def on_listed_types(runs: Runs, machines: list[Machine], table: Path) -> list[Timing]:
    """The runs, each with its machine's name as the table of machine types spells it."""
    listed = {machine.name.casefold(): machine for machine in machines}
    placed, assumed = [], {}
    for timing in runs.timings:
        if not timing.machine:
            cores = timing.cores or machines[0].cores
            machine = min(machines, key=lambda one: abs(math.log(one.cores / cores)))
            assumed[machine.name] = "the nearest in cores" if timing.cores else "the first listed"
        elif timing.machine.casefold() in listed:
            machine = listed[timing.machine.casefold()]
        else:
            raise MlprobeError(f"a run was on “{timing.machine}”, which {table} does not list.")
        placed.append(replace(timing, machine=machine.name))
    if len(machines) > 1:
        runs.notes += (
            f"Runs that name no machine type are taken to be on {name}, {why}. If that is wrong,"
            " so is the ranking: add a machine column, or write RUN@TYPE."
            for name, why in assumed.items()
        )
    return placed


def _labelled(argument: str) -> tuple[Path, float | None, str | None]:
    name, fraction, machine = argument, None, None
    while "@" in os.path.basename(name) and not os.path.exists(name):
        name, _, label = name.rpartition("@")
        share = typed(label, fraction_unit)
        if share and not 0 < share.scale <= 1:
            raise MlprobeError(f"{argument}: write the part of the data like @0.25 or @25%.")
        if fraction if share else machine:
            raise MlprobeError(f"{argument}: give one fraction and one machine type at most.")
        fraction, machine = (share.scale, machine) if share else (fraction, label)
    if not os.path.exists(name):
        raise MlprobeError(f"cannot read {argument}: No such file or directory")
    return Path(name), fraction, machine


def _analyses(path: Path, notes: list[str]) -> list[Analysis]:
    """Every run in or under a folder."""
    if path.is_dir() and (analyses := analyze_each_run(path, notes)):
        return analyses
    analysis = analyze_paths([path])
    if "usage" not in analysis.tables:
        raise MlprobeError(f"{path} is not a recording. Run the job under `mlprobe run`.")
    return [analysis]
