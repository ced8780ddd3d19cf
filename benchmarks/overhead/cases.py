"""The jobs, the tools, and the command that puts one around the other."""

import sys
from dataclasses import dataclass
from pathlib import Path

_SCRIPTS = Path(__file__).with_name("jobs")
_PYTHON = [sys.executable]


@dataclass
class Job:
    script: str
    ranks: int = 1
    arguments: tuple = ()
    link: str = ""  # the speed to which its private loopback is held


JOBS = {
    "transformer": Job("transformer.py", 2),
    "link-bound": Job("transformer.py", 2, ("wide",), "400mbit"),
    "spark": Job("shuffle.py"),
    "threads": Job("threads.py"),
    "forks": Job("forks.py"),
}
# Each tool, and the package whose version is reported for it.
TOOLS = {
    "bare": None,
    "mlprobe": "mlprobe",
    "py-spy": "py-spy",
    "py-spy --nonblocking": "py-spy",
    "torch.profiler": "torch",
    "Scalene": "scalene",
    "TraceML": "traceml-ai",
}


def command(job, tool, seconds):
    """`None` where the tool is only for PyTorch. Every tool has its default settings."""
    if job.ranks == 1 and tool in ("torch.profiler", "TraceML"):
        return None
    script, arguments = _SCRIPTS / job.script, [seconds, *job.arguments]
    ranks = ["--nproc-per-node", job.ranks]
    launcher = [*_PYTHON, *(["-m", "torch.distributed.run", *ranks] if job.ranks > 1 else [])]
    spy = ["py-spy", "record", "--subprocesses", "-o", "flame.svg"]
    around = {
        "mlprobe": [*_PYTHON, "-m", "mlprobe", "run", "-o", "run", "--"],
        "py-spy": [*spy, "--"],
        "py-spy --nonblocking": [*spy, "--nonblocking", "--"],
    }
    if tool == "TraceML":
        words = ["traceml", "run", *ranks, script, "--args", *arguments]
    elif tool == "Scalene":
        words = [*launcher, "-m", "scalene", "run", "--cpu-only", script, "---", *arguments]
    else:
        words = [*around.get(tool, []), *launcher, script, *arguments]
    shape = f"tc qdisc add dev lo root tbf rate {job.link} burst 256k latency 50ms && "
    setup = f'ip link set lo up && {shape if job.link else ""}exec "$@"'
    return ["unshare", "-Urn", "sh", "-c", setup, "sh", *map(str, words)]
