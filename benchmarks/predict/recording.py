"""Records lab runs of a reference trainer, as many side by side as the machine has cores for."""

import json
import os
import shutil
import signal
import sys
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from mlprobe.agents.launch import relay
from mlprobe.lab.launch import run_lab
from mlprobe.lab.plan import Plan
from mlprobe.recording.folders import runs_in

# What the nodes' limits may add up to. The rest is for their agents and for the kernel's network.
USABLE_CORES = 0.8 * len(os.sched_getaffinity(0))
TIMEOUT_S = 100
MEASURED = Path(__file__).with_name("measured")


class LabRun(NamedTuple):
    folder: Path
    workers: int
    cores: float  # of each node
    mbit: int
    trainer: str  # the arguments of `mlprobe train`

    @property
    def result_file(self):
        return self.folder / "result.json"

    @property
    def result(self):
        """The trainer's own result, and the whole run's `wall_s`."""
        return json.loads(self.result_file.read_text())


def record_missing(runs):
    """Runs that are already in their folders are kept."""
    waiting = [run for run in runs if not run.result_file.exists()]
    running = {}
    with ProcessPoolExecutor(max(len(waiting), 1)) as pool:
        while waiting or running:
            free = USABLE_CORES + 1e-6 - sum(running.values())
            if run := next((r for r in waiting if r.workers * r.cores <= free), None):
                waiting.remove(run)
                running[pool.submit(_record, run)] = run.workers * run.cores
            elif not running:
                sys.exit(f"This machine has too few cores for {waiting[0].folder}.")
            else:
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    print(done.result(), file=sys.stderr)
                    del running[done]


def _record(run):
    shutil.rmtree(run.folder, ignore_errors=True)
    run.folder.mkdir(parents=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    train = [sys.executable, "-m", "mlprobe", "train", "--workers", str(run.workers)]
    plan = Plan(
        ["timeout", str(TIMEOUT_S), *train, *run.trainer.split()],
        str(run.folder),
        [[run.mbit * 10**6] * run.workers],
        [run.cores] * run.workers,
    )
    printed = run.folder / "stdout"
    signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
    with printed.open("w") as stdout:
        failed = run_lab(plan, stdout.fileno())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, relay.AWAITED)
    if failed:
        raise RuntimeError(f"the run in {run.folder} failed")
    files = runs_in(run.folder, print)[-1]
    wall_s = max(file.ended_at for file in files) - min(file.header.started_at for file in files)
    result = json.loads(printed.read_text().splitlines()[-1]) | {"wall_s": round(wall_s, 3)}
    run.result_file.write_text(json.dumps(result))
    return f"{run.folder}: trained {result['train_s']:.1f} s of {wall_s:.1f} s"
