"""From a run's recordings and its trainer's result to the figures that a study keeps."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from msgspec.structs import replace

from mlprobe.analyzers.pipeline import analyze
from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.vocabulary import TEAM, Activity
from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.schema import SUFFIX
from mlprobe.study.journal import Figures

RESULT_FILE = "output0.log"  # what the job printed, on its first host
_FOLDERS = re.compile(r"(?<![\w./])/(?:[^\s/\"']+/)+")


def measure(folder: Path) -> Figures:
    result = _result_in(folder / RESULT_FILE)
    files = [ChunkFile(path) for path in sorted(folder.glob(f"*{SUFFIX}"))]
    if not files:
        raise MlprobeError("it trained, but nothing was recorded. Try `mlprobe doctor`.")
    analysis = analyze(files)
    training, usage = analysis.summary.training.as_dict(), analysis.tables["usage"]
    usage = usage[(usage.end_s > training["start_s"]) & (usage.start_s < training["end_s"])]
    inside = (usage.start_s >= training["start_s"]) & (usage.end_s <= training["end_s"])
    usage = usage[inside] if inside.any() else usage
    # Usage comes in whole bins, and the window does not.
    length_s = float(usage.end_s.max() - usage.start_s.min()) if len(usage) else 0
    if length_s <= 0 or analysis.tables["ledger"].empty:
        raise MlprobeError("it trained, but no worker was recorded at work. Try `mlprobe doctor`.")

    machine_of = {file.header.node: file.header.machine or file.header.node for file in files}
    nodes = usage.groupby("node")[["cpu_s", "host_cpu_s"]].sum()
    machines = nodes.groupby(machine_of.__getitem__).agg({"cpu_s": "sum", "host_cpu_s": "max"})
    cores_of = pd.Series({machine_of[file.header.node]: file.header.cores for file in files})
    others = (machines.host_cpu_s - machines.cpu_s) / length_s / cores_of
    idle = 1 - machines.host_cpu_s / length_s / cores_of
    return Figures(
        samples_per_s=result["samples_per_s"],
        accuracy=result["accuracy"],
        to_accuracy_s=result["to_accuracy_s"],
        startup_s=round(training["start_s"], 2),
        cores=round(float(machines.cpu_s.sum()) / length_s, 3),
        other_share=round(max(float(others.max()), 0), 3),
        idle_share=round(max(float(idle[others.idxmax()]), 0), 3),
        shared_cores=files[0].header.cores if len(machines) == 1 else None,
        wire_bytes_per_s=round(float(usage.sent_bytes.sum()) / length_s),
        cpu_activities=_cpu_activities(analysis.tables["ledger"]),
        summary=_abridged(analysis.summary),
    )


def without_paths(value: Any) -> Any:
    """A study is made to be passed on, so of a file's path it keeps only the name."""
    if isinstance(value, dict):
        return {key: without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_paths(each) for each in value]
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def _result_in(output: Path) -> dict[str, Any]:
    last_line = output.read_text(errors="replace").strip().rpartition("\n")[2]
    with suppress(ValueError):
        return dict(json.loads(last_line[last_line.index("{") :]))
    raise MlprobeError("the trainer printed no result.")


def _cpu_activities(ledger: pd.DataFrame) -> dict[str, float]:
    seconds = ledger[ledger.resource == "cpu"].groupby("activity").seconds.sum()
    shares = seconds / seconds.sum() if seconds.sum() else pd.Series({"unknown": 1.0})
    return {name: round(float(shares.get(name, 0)), 4) for name in map(str, Activity)}


def _abridged(summary: Summary) -> Summary:
    processes = [
        replace(process, command=[]) for process in summary.processes if process.role in TEAM
    ]
    sensors = [sensor for sensor in summary.sensors if sensor.state != "ok"]
    # A study has one figure of traffic, which is between nodes and needs no guess at roles.
    steps = summary.steps and replace(summary.steps, bytes_per_step=None)
    kept = replace(summary, flows=[], stages=[], processes=processes, sensors=sensors, steps=steps)
    return msgspec.convert(without_paths(kept.as_dict()), Summary)
