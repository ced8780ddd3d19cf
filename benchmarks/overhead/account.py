"""One long run of a job under mlprobe, with an account of mlprobe's own CPU, memory and disk."""

import contextlib
import os
import select
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.overhead import launch
from mlprobe.agents.budget import EARLY_US
from mlprobe.recording import staging

_EARLY_S = EARLY_US / 1e6
_CORES = 2  # that each job is made to fill, or would if it did not wait


class Job(NamedTuple):
    script: str
    ranks: int = 1
    arguments: tuple = ()
    link: str = ""


JOBS = {
    "transformer": Job("transformer.py", 2),
    "link-bound": Job("transformer.py", 2, ("wide",), "400mbit"),
    "spark": Job("shuffle.py"),
    "threads": Job("threads.py"),
    "forks": Job("forks.py"),
}


class _Reading(NamedTuple):
    time_s: float
    cpu_s: float  # of the wrapper, the agent, their helpers, and Flight Recorder's threads
    resident_bytes: int  # of the wrapper and the agent
    recording_bytes: int


def _flight_recorder_s(process):
    total = 0
    for task in Path(f"/proc/{process.pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            if (task / "comm").read_text().startswith("JFR"):
                total += int((task / "schedstat").read_text().split()[0]) / 1e9
    return total


def _read(began, wrapper, script, folder):
    job = [child for child in wrapper.children() if str(script) in child.cmdline()]
    job += [process for root in job for process in root.children(recursive=True)]
    cpu_s = resident = 0
    for process in [wrapper, *wrapper.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            if process in job:
                cpu_s += _flight_recorder_s(process) if process.name() == "java" else 0
                continue
            # What the wrapper reaps is the job's. What the agent reaps is ours.
            cpu_s += sum(process.cpu_times()[: 2 if process == wrapper else 4])
            if any(word.startswith("mlprobe") for word in process.cmdline()[:5]):
                resident += process.memory_info().rss
    recorded = sum(path.stat().st_size for path in staging.recordings_in(folder / "run"))
    return _Reading(time.monotonic() - began, cpu_s, resident, recorded)


def account(job, seconds):
    """Figures for the first half minute, and for the rest of a run of `seconds` in all."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, script = Path(name), launch.JOBS / job.script
        os.mkfifo(folder / "marks")
        marks = stack.enter_context(open(folder / "marks", "r+b", buffering=0))
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", job.ranks] * (job.ranks > 1)
        words = [*launch.MLPROBE, sys.executable, *torchrun, script, 2 * seconds, *job.arguments]
        began = time.monotonic()
        started = launch.start(words, folder, job.link, MARKS=str(folder / "marks"))
        stack.callback(launch.end_all)
        if not select.select([marks], [], [], _EARLY_S)[0]:
            sys.exit(f"{job.script} did not start:\n{(folder / 'log').read_text()[-1500:]}")
        readings = []
        # The agent's clock starts a moment after ours.
        for when_s in (_EARLY_S + 1, seconds):
            time.sleep(max(began + when_s - time.monotonic(), 0))
            readings.append(_read(began, psutil.Process(started.pid), script, folder))
    early, end = readings
    late_s = end.time_s - early.time_s
    return {
        "early": early.cpu_s / early.time_s / _CORES,
        "late": (end.cpu_s - early.cpu_s) / late_s / _CORES,
        "resident_bytes": max(early.resident_bytes, end.resident_bytes),
        "hourly_bytes": (end.recording_bytes - early.recording_bytes) / late_s * 3600,
    }
