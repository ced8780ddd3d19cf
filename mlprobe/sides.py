"""Turns a path into the summaries of the runs on one side of a comparison."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from mlprobe.analyzers.analysis import analyze
from mlprobe.analyzers.summary import FORMAT
from mlprobe.analyzers.vocabulary import ACTIVITIES, RESOURCES
from mlprobe.errors import MlprobeError
from mlprobe.inputs import analyze_paths
from mlprobe.recording.folders import runs_in

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1.001)]


class _Versioned(msgspec.Struct):
    format: int


class _Training(msgspec.Struct):
    start_s: _Seconds | None
    end_s: _Seconds | None


class _Verdict(msgspec.Struct):
    bottleneck: str


class _Process(msgspec.Struct):
    node: str | None
    role: str


class _Saved(msgspec.Struct):
    """What a comparison reads of a summary.json."""

    exit_code: int | None
    complete: bool
    wall_s: _Seconds | None
    training: _Training | None
    verdict: _Verdict
    activities: dict[str, _Share]
    resources: dict[str, _Share]
    processes: list[_Process]


def summaries_at(path: Path, notes: list[str]) -> list[dict[str, Any]]:
    """Every run in or under a folder. Recordings come first: today's analyzers judge both sides."""
    if path.is_dir():
        problems: list[str] = []
        if runs := runs_in(path, problems.append):
            notes += (f"Left out: {problem}" for problem in problems)
            notes += (file.damage for run in runs for file in run if file.damage)
            return [analyze(run).summary for run in runs]
        if saved := sorted(path.rglob("summary.json")):
            return [_read_summary(file) for file in saved]
    elif path.suffix == ".json":
        return [_read_summary(path)]
    analysis = analyze_paths([path])
    notes += analysis.notes
    return [analysis.summary]


def _read_summary(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_Versioned).format > FORMAT:
            raise MlprobeError(f"{path} was written by a newer mlprobe. Please upgrade.")
        saved = msgspec.json.decode(content, type=_Saved)
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MlprobeError(f"{path} is not an mlprobe summary: {error}") from None
    if missing := ({*ACTIVITIES} - saved.activities.keys()) | (
        {*RESOURCES} - saved.resources.keys()
    ):
        raise MlprobeError(f"{path} is not an mlprobe summary: it has no share for {min(missing)}")
    summary: dict[str, Any] = msgspec.to_builtins(saved)
    return summary
