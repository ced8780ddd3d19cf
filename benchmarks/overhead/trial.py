"""One run of one job under one tool, with an account of every process's CPU time."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.overhead.cases import command
from mlprobe.agents import linux
from mlprobe.agents.budget import EARLY_US

_START_S = 120
# Samplers that were started at the early rate hand over within this time.
_LATE_S = EARLY_US / 1e6 + 2


class Reading(NamedTuple):
    time_s: float
    all_cpu_s: float
    tool_cpu_s: float  # processes that are not the job's, and Flight Recorder's threads
    resident_bytes: int  # mlprobe's wrapper and agent
    recording_bytes: int


def _cpu_s(process):
    """Its own and that of the children that it has reaped."""
    with contextlib.suppress(psutil.Error):
        return sum(process.cpu_times()[:4])
    return 0


def _flight_recorder_s(process):
    total = 0
    for task in Path(f"/proc/{process.pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            if (task / "comm").read_text().startswith("JFR"):
                total += int((task / "schedstat").read_text().split()[0]) / 1e9
    return total


def _read(began, job_pids, folder):
    job = [psutil.Process(pid) for pid in job_pids]
    all_s = tool_s = resident = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            all_s += (used_s := _cpu_s(process))
            if process in job or any(parent in job for parent in process.parents()):
                tool_s += _flight_recorder_s(process) if process.name() == "java" else 0
            elif "torch.distributed.run" not in process.cmdline()[:3]:
                tool_s += used_s
                if any(word.startswith("mlprobe") for word in process.cmdline()[:4]):
                    resident += process.memory_info().rss
    recorded = sum(path.stat().st_size for path in folder.rglob("*.mlprobe"))
    return Reading(time.monotonic() - began, all_s, tool_s, resident, recorded)


def trial(job, tool, seconds):
    """Readings at the job's marks, and once the early rates are over. `None` if it never ended."""
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as name, open(Path(name, "log"), "w") as log:
        folder = Path(name)
        os.mkfifo(folder / "marks")
        began = time.monotonic()
        process = subprocess.Popen(
            command(job, tool, seconds),
            cwd=folder,
            stdout=log,
            stderr=log,
            env=os.environ
            | {"MARKS": str(folder / "marks"), "PEER": tool, "GLOO_SOCKET_IFNAME": "lo"}
            | {"PATH": f"{os.environ['PATH']}:/usr/sbin", "SPARK_LOCAL_HOSTNAME": "localhost"},
        )
        try:
            result = _follow(process, job.ranks, seconds, began, folder)
            if not result:
                print((folder / "log").read_text()[-1500:])
            elif tool == "mlprobe" and seconds > _LATE_S:
                result |= _closing(process, folder)
            return result
        finally:
            started = psutil.Process().children(recursive=True)
            for one in started:
                with contextlib.suppress(psutil.Error):
                    one.kill()
            process.wait()
            psutil.wait_procs(started)


def _follow(process, ranks, seconds, began, folder):
    marks, result = [], {}
    with open(folder / "marks", "r+b", buffering=0) as pipe:
        while process.poll() is None and time.monotonic() - began < _START_S + seconds:
            if select.select([pipe], [], [], 0.5)[0]:
                marks.append(json.loads(pipe.readline()))
            pids = {mark["pid"] for mark in marks}
            if len(marks) > ranks:
                end = _read(began, pids, folder)
                return result | {"end": end, "step_s": marks[-1]["step_s"]}
            if len(marks) == ranks and "start" not in result:
                result["start"] = _read(began, pids, folder)
            if "start" in result and "late" not in result and time.monotonic() - began > _LATE_S:
                result["late"] = _read(began, pids, folder)
    return None


def _closing(process, folder):
    process.wait(120)
    ended_at = time.time()
    summary = json.loads((folder / "run" / "summary.json").read_text())
    job_ended_at = datetime.fromisoformat(summary["started_at"]).timestamp() + summary["wall_s"]
    return {
        "verdict_s": ended_at - job_ended_at,
        "verdict": summary["verdict"]["bottleneck"],
        "lowered": [s["reason"] for s in summary["sensors"] if "budget" in (s["reason"] or "")],
    }
