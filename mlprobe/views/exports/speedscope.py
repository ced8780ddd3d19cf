"""Each process's stacks during training, in speedscope's own format."""

import re
from pathlib import Path
from typing import Any

import msgspec

from mlprobe import __version__
from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.catalog import table_of
from mlprobe.analyzers.tables.timeline import named_processes
from mlprobe.errors import MlprobeError, printable
from mlprobe.recording.ownership import marked_with
from mlprobe.views.files import write_own

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_PLACE = re.compile(r".*? \((?P<file>.*):(?P<line>\d+)\)", re.DOTALL)


def write_profiles(analysis: Analysis, path: Path, named: bool = False) -> Path:
    code = table_of(analysis, "code")
    processes = named_processes(table_of(analysis, "processes"), code)
    if not processes:
        raise MlprobeError(
            "this input has no stacks, so speedscope would have nothing to draw.\n"
            "Stacks come from Python and Java programs under `mlprobe run` or `attach`."
        )
    frames: dict[str, int] = {}
    profiles, rows_of = [], code.groupby(["node", "pid"]).indices
    for process in processes:
        rows = code.iloc[rows_of[process["node"], process["pid"]]]
        seconds = rows.groupby("frames").seconds.sum()
        stacks = [[frames.setdefault(f, len(frames)) for f in stack] for stack in seconds.index]
        profiles.append(
            {
                "type": "sampled",
                "name": printable(f"{process['name']} on {process['node']}"),
                "unit": "seconds",
                "startValue": 0,
                "endValue": float(seconds.sum()),
                "samples": stacks,
                "weights": seconds.tolist(),
            }
        )
    content = {
        "$schema": _SCHEMA,
        "exporter": f"mlprobe@{__version__}",
        "name": printable(" ".join(analysis.command)),
        "activeProfileIndex": 0,
        "shared": {"frames": [_frame(printable(name)) for name in frames]},
        "profiles": profiles,
    }
    is_ours = marked_with(b'"exporter":"mlprobe@')
    return write_own(path, msgspec.json.encode(content), is_ours, named)


def _frame(name: str) -> dict[str, Any]:
    """The name keeps its place, since one function's lines are separate frames."""
    place = _PLACE.fullmatch(name)
    return {"name": name} | ({"file": place["file"], "line": int(place["line"])} if place else {})
