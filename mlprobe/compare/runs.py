"""Turns a path into the summaries of the runs on one side of a comparison."""

from pathlib import Path

import msgspec

from mlprobe.analyzers.inputs import analyze_each_run, analyze_paths
from mlprobe.analyzers.summary import FORMAT, Summary
from mlprobe.analyzers.summary_migrations import summary_from
from mlprobe.errors import MlprobeError
from mlprobe.importers.traces.files import is_trace, traces_in
from mlprobe.recording import staging
from mlprobe.recording.ownership import is_summary


class _Versioned(msgspec.Struct):
    format: int


def summaries_at(path: Path, notes: list[str]) -> list[Summary]:
    """Every run in or under a folder. Recordings come first: today's analyzers judge both sides."""
    if path.is_dir():
        if analyses := analyze_each_run(path, notes):
            return [analysis.summary for analysis in analyses]
        saved = _saved_summaries(path)
        if len(saved) > 1 or (saved and not traces_in(path)):
            return [_read_summary(file) for file in saved]
    elif path.suffix == ".json" and not is_trace(path):
        return [_read_summary(path)]
    analysis = analyze_paths([path])
    notes += analysis.notes
    return [analysis.summary]


def _saved_summaries(folder: Path) -> list[Path]:
    """Where a job has a summary.json of its own, ours lies beside it under another name."""
    files = staging.files_under(folder, "summary.json")
    beside = {file.parent: file for file in files if file.name.startswith("mlprobe-")}
    usual = [
        file
        for file in files
        if file.name == "summary.json" and (file.parent not in beside or is_summary(file))
    ]
    return sorted((beside | {file.parent: file for file in usual}).values())


def _read_summary(path: Path) -> Summary:
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_Versioned).format > FORMAT:
            raise MlprobeError(f"{path} was written by a newer mlprobe. Please upgrade.")
        return summary_from(msgspec.json.decode(content))
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MlprobeError(f"{path} is not an mlprobe summary: {error}") from None
