"""Tries each sensor on this machine, for `mlprobe doctor`."""

import glob
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from mlprobe import interpreter
from mlprobe.agents.launch import yama
from mlprobe.agents.sensors.sensor import Unavailable
from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile

# It lives long enough for a second try at its stacks, in case the first fails.
_TRIAL = """
import sys
from pathlib import Path
from mlprobe import interpreter
from mlprobe.agents.launch.job import Job
from mlprobe.agents.launch.wrapper import run_job
spin = "import time\\nwhile time.process_time() < 2.5: pass"
run_job(Job([*interpreter.command(), "-c", spin]), Path(sys.argv[1]), None)
"""
_SEES = {
    "processes": "the process tree, with CPU, memory and disk use",
    "threads": "CPU time, run-queue wait and state of every thread",
    "flows": "bytes, queues and round-trip time of every TCP flow",
    "open_files": "who holds which socket, pipe and GPU",
    "host": "the node's CPU, memory, disk and interfaces",
    "cgroup": "CPU quota and throttling",
    "memory": "each process's memory, its limit, and out-of-memory kills",
    "python_gc": "when Python collects garbage",
    "python_stacks": "Python stacks, without pausing the job",
}


class Check(NamedTuple):
    name: str
    state: str
    detail: str


def check_sensors() -> list[Check]:
    """Record a real, tiny job, and return what its sensors said."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*interpreter.command(), "-c", _TRIAL, folder], stdin=subprocess.DEVNULL)
        recordings = list(Path(folder).iterdir())
        if not recordings:
            raise MlprobeError("the agent could not record a trial job.")
        cells = [
            cell for chunk in ChunkFile(recordings[0]).chunks() for cell in chunk.get("sensors", [])
        ]
    sees = dict(_SEES)
    if yama.ptrace_scope() == 1:
        sees["python_stacks"] += " (through the start-up hook: Yama's ptrace_scope is 1)"
    checks = {name: Check(name, "off", "It gave no data on a trial job.") for name in sees}
    reports = zip(cells[1::4], cells[2::4], cells[3::4], strict=True)
    for name, state, reason in sorted(reports, key=lambda report: report[1] != "ok"):
        checks[name] = Check(name, state, reason or sees.get(name, ""))
    return [*checks.values(), _check_gpu()]


def _check_gpu() -> Check:
    if not glob.glob("/dev/nvidia[0-9]*"):
        return Check("gpu", "off", "No NVIDIA GPU is visible here, so there is nothing to fix.")
    from mlprobe.agents.sensors.gpu.nvml import open_devices  # slow to load

    try:
        return Check("gpu", "ok", f"how busy each of {len(open_devices())} GPUs is")
    except Unavailable as error:
        return Check("gpu", "off", str(error))
