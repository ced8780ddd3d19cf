"""Turns the paths that users give into an `Analysis`."""

from pathlib import Path

from mlprobe.analyzers.analysis import Analysis, analyze
from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.folders import runs_in
from mlprobe.recording.schema import SUFFIX


def analyze_paths(paths: list[Path]) -> Analysis:
    """Merge the given recordings and the latest run of each given folder."""
    notes: list[str] = []
    files = [file for path in paths for file in _recordings(path, notes)]
    # The same recording may have been given twice, or copied into two folders.
    distinct = {
        (file.header.node, file.header.started_at): file
        for file in sorted(files, key=lambda f: f.end_us)
    }
    analysis = analyze(list(distinct.values()))
    analysis.notes += notes
    return analysis


def _recordings(path: Path, notes: list[str]) -> list[ChunkFile]:
    if not path.is_dir():
        return [ChunkFile(path)]
    problems: list[str] = []
    runs = runs_in(path, problems.append)
    if not runs:
        raise MlprobeError("\n".join(problems) or f"{path} holds no recording (*{SUFFIX})")
    notes += (f"Left out: {problem}" for problem in problems)
    if len(runs) > 1:
        notes.append(f"{path} holds {len(runs)} runs. This report is of the latest.")
    return runs[-1]
