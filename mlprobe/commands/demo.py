"""`mlprobe demo`."""

import argparse
import signal
import subprocess
from pathlib import Path

from rich.console import Console

from mlprobe import interpreter
from mlprobe.agents.launch import relay
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.commands.job_options import new_folder
from mlprobe.errors import MlprobeError, say
from mlprobe.lab.launch import run_lab, why_unavailable
from mlprobe.lab.plan import Plan, parse_bandwidth
from mlprobe.views import files
from mlprobe.views.terminal import several_runs

_MLPROBE = [*interpreter.command(), "-m", "mlprobe"]
_TRAINER = [*_MLPROBE, "train", "pmls", "--task", "mlp", "--batch", "2000", "--rows", "4000"]
# The slow link gets fewer steps, so that both train for a few seconds.
_LINKS = [("Fast link", "10gbit", 250), ("Slow link", "25mbit", 40)]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: a new folder under reports/"
    )


def execute(args: argparse.Namespace) -> int:
    folder = args.output or new_folder()
    if problem := why_unavailable():
        say(*problem.split("\n"), "Profiling a local run instead.")
        steps = ["--steps", str(_LINKS[0][2])]
        return subprocess.call([*_MLPROBE, "run", "-o", folder, "--", *_TRAINER, *steps])

    runs = []
    for title, bandwidth, steps_run in _LINKS:
        say(f"training on two emulated nodes at {bandwidth}...")
        run_folder = folder / bandwidth
        command = [*_TRAINER, "--steps", str(steps_run)]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
        exit_code = run_lab(
            Plan(command, str(run_folder), [[parse_bandwidth(bandwidth)] * 2], [None] * 2),
            subprocess.DEVNULL,
        )
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if exit_code:
            raise MlprobeError(f"the demo stopped: its trainer ended with status {exit_code}.")
        analysis = analyze_paths([run_folder])
        runs.append((f"{title} ({bandwidth})", analysis, files.write_report(analysis, run_folder)))
    several_runs.print_verdicts(runs, Console())
    return 0
