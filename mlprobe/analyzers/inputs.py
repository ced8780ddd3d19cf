"""Turns the paths that users give into an `Analysis`."""

from pathlib import Path

import pandas as pd
from msgspec.structs import replace

from mlprobe.analyzers.capture import analyze_capture
from mlprobe.analyzers.dumps.analysis import analyze_dumps
from mlprobe.analyzers.engines import Engine, local
from mlprobe.analyzers.pipeline import Progress, analyze, analyze_spark_log
from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.traces.analysis import analyze_traces, read_traces
from mlprobe.analyzers.traces.join import OtherRun, joined
from mlprobe.errors import MlprobeError
from mlprobe.importers.collective_dumps import dumps_among, is_dump
from mlprobe.importers.packets.capture import read_captures
from mlprobe.importers.packets.files import is_capture
from mlprobe.importers.spark_log import read_log
from mlprobe.importers.spark_parts import is_rolling_log
from mlprobe.importers.traces.files import is_trace, traces_in
from mlprobe.importers.traces.trace import NotPyTorch
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.folders import runs_in
from mlprobe.recording.schema import MAGIC, SUFFIX
from mlprobe.recording.staging import files_under, recordings_in, staged_in


# Where pyarrow is installed, pandas gives it every label. That slows small tables down.
@pd.option_context("mode.string_storage", "python")
def analyze_paths(
    paths: list[Path],
    engine: Engine = local,
    progress: Progress = lambda *_: None,
    with_traces: bool = True,
    step_loop: str | None = None,
) -> Analysis:
    """Merge the given recordings and traces, and the latest run of each given folder.

    `step_loop` is the FILE:LINE of the loop whose turns are to be the steps.
    """
    if dumps := _dumps_in(paths):
        if step_loop:
            raise MlprobeError("--step needs a recording. Flight Recorder's dumps have no steps.")
        return replace(analyze_dumps(dumps), sources=[*map(str, {p.parent for p in dumps})])
    traces = {path: _traces_at(path) for path in paths if with_traces}
    traces = {path: files for path, files in traces.items() if files}
    if not traces:
        return _analyze_others(paths, engine, progress, step_loop)
    # A wildcard takes in what lies beside the traces, such as an earlier report.
    strays = [path for path in paths if path not in traces and _is_spark_log(path)]
    others = [
        path
        for path in paths
        if path not in strays and (path not in traces or files_under(path, SUFFIX))
    ]
    if step_loop and not others:
        raise MlprobeError("--step needs a recording. A trace's steps are the profiler's own.")
    recorded = _analyze_others(others, engine, progress, step_loop) if others else None
    files = list({file.resolve(): file for some in traces.values() for file in some}.values())
    pieces, problems = read_traces(files, engine, progress)
    # What lies in a run's folder unasked must not keep that run from its report.
    asked = [file for path, some in traces.items() if path not in others for file in some]
    if asked and all(file in problems for file in asked):
        raise problems[asked[0]]
    notes = [f"Left out: {path} is neither a PyTorch trace nor a recording." for path in strays]
    notes += [
        f"Left out: {problem}"
        for file, problem in problems.items()
        if file in paths or not isinstance(problem, NotPyTorch)
    ]
    analysis = recorded or replace(analyze_traces(pieces), sources=[*map(str, traces)])
    try:
        analysis = joined(recorded, pieces) if recorded and pieces else analysis
    except OtherRun as error:
        if asked:
            raise
        notes.append(f"Left out: {str(error).splitlines()[0]}")
    return replace(analysis, notes=[*analysis.notes, *notes])


def _dumps_in(paths: list[Path]) -> list[Path]:
    dumps = [path for path in paths if is_dump(path)]
    if dumps:
        dumps += dumps_among([path for path in paths if path.is_file()])
    for folder in filter(Path.is_dir, paths):
        inside = dumps_among(sorted(folder.glob("*")))
        if inside and not _is_recorded_or_traced(folder):
            dumps += inside
    if dumps and (other := next(filter(_is_recorded_or_traced, paths), None)):
        raise MlprobeError(
            f"{dumps[0]} is a Flight Recorder dump, which cannot be merged with {other}.\n"
            "Give dumps on their own."
        )
    return list(dict.fromkeys(dumps))


def _is_recorded_or_traced(path: Path) -> bool:
    if path.is_dir():
        return bool(recordings_in(path) or traces_in(path))
    return path.suffix == SUFFIX or is_trace(path)


def _traces_at(path: Path) -> list[Path]:
    if path.is_dir():
        return traces_in(path)
    return [path] if is_trace(path) else []


def _analyze_others(
    paths: list[Path], engine: Engine, progress: Progress, step_loop: str | None
) -> Analysis:
    notes: list[str] = []
    if step_loop and (others := [path for path in paths if _is_spark_log(path)]):
        raise MlprobeError(f"--step needs a recording, and {others[0]} is not one")
    if captures := [path for path in paths if path.is_file() and is_capture(path)]:
        if len(captures) < len(paths):
            raise MlprobeError(
                f"{captures[0]} is a capture, which cannot be merged with other input.\n"
                "Give captures on their own, or record with `mlprobe run --packets`."
            )
        return replace(analyze_capture(read_captures(captures)), sources=[*map(str, paths)])
    if any(_is_spark_log(path) for path in paths):
        return replace(analyze_spark_log(read_log(*paths)), sources=[*map(str, paths)])
    files = [file for path in paths for file in _recordings(path, notes)]
    # The same recording may have been given twice, or copied into two folders.
    distinct = {
        (file.header.node, file.header.started_at): file
        for file in sorted(files, key=lambda f: f.end_us)
    }
    analysis = analyze(list(distinct.values()), engine, progress, step_loop)
    return replace(analysis, notes=[*notes, *analysis.notes])


def analyze_cut_short(folder: Path) -> Analysis:
    """Of a job that was killed once enough of it had been recorded."""
    return analyze(_recordings(folder, []), was_cut_short=True)


def analyze_each_run(folder: Path, notes: list[str]) -> list[Analysis]:
    """Every run in or under a folder."""
    problems: list[str] = []
    analyses = [analyze(run) for run in runs_in(folder, problems.append)]
    notes += (f"Left out: {problem}" for problem in problems if analyses)
    notes += (note for analysis in analyses for note in analysis.notes)
    return analyses


def home_of(path: Path) -> Path:
    """A run's report goes in its folder. Spark's own folders are not ours to write in."""
    if path.suffix == SUFFIX:
        return path.parent
    if staged_in(path) or (path.is_dir() and not is_rolling_log(path)):
        return path
    return Path("reports", path.resolve().name)


def _is_spark_log(path: Path) -> bool:
    """Any file that is not a recording gets its chance as a log."""
    if not path.is_file():
        return is_rolling_log(path)
    try:
        with path.open("rb") as file:
            return path.suffix != SUFFIX and not MAGIC.startswith(file.read(len(MAGIC)))
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}") from None


def _recordings(path: Path, notes: list[str]) -> list[ChunkFile]:
    if not path.is_dir() and not staged_in(path):
        return [ChunkFile(path)]
    problems: list[str] = []
    runs = runs_in(path, problems.append)
    if not runs:
        raise MlprobeError(
            "\n".join(problems) or f"{path} holds no recording (*{SUFFIX}) and no PyTorch trace"
        )
    notes += (f"Left out: {problem}" for problem in problems)
    if len(runs) > 1:
        notes.append(f"{path} holds {len(runs)} runs. This report is of the latest.")
    return runs[-1]
