"""Measures what `run --prometheus` costs, early in a job and after many hours.

python -m benchmarks.prometheus_cost [HOURS]

The real writer and analyst follow a generated recording of that age (default 10). It exits with 1
if they would take over 0.5% of one core, or half as much again as in the job's third minute.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.generate import Job, SyntheticNode
from mlprobe.agents.kernel import headroom
from mlprobe.commands.prometheus import analyst, writer

_UPDATES, _ANALYSES = 200, 3
_MOST_CORES, _MOST_GROWTH = 0.005, 1.5


def update_cost_s(node: SyntheticNode, folder: Path) -> float:
    """CPU time of one round of the writer."""
    with node.path.open("rb") as file:
        follower = writer.Writer(folder / "a.prom", node.path, file.fileno(), "node0", 1, False)
        for _ in range(node.seconds // 1000 + 1):
            follower.update()
        costs_s = []
        for _ in range(_UPDATES):
            node.advance(int(writer.UPDATE_S))
            began_s = time.process_time()
            headroom.tasks(os.getpid())
            follower.update()
            costs_s.append(time.process_time() - began_s)
    return statistics.median(costs_s)


def analysis_cost(node: SyntheticNode) -> tuple[float, float, int]:
    """The CPU time of one analysis with its reading, the time between two, and the bytes held."""
    command = [sys.executable, "-P", "-m", analyst.__name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        process, pause_s, rounds = psutil.Process(child.pid), writer.ANALYSIS_S, []
        for _ in range(1 + _ANALYSES):
            node.advance(round(pause_s))
            before_s = sum(process.cpu_times()[:2])
            child.stdin.write(json.dumps({"paths": [str(node.path)]}).encode() + b"\n")
            child.stdin.flush()
            samples, cost_s = json.loads(child.stdout.readline())
            assert samples
            rounds.append((sum(process.cpu_times()[:2]) - before_s, pause_s))
            pause_s = max(writer.ANALYSIS_S, analyst.REST * cost_s)
        cost_s, pause_s = map(statistics.mean, zip(*rounds[1:], strict=True))
        return cost_s, pause_s, process.memory_info().rss


def cores_at(folder: Path, age_s: int) -> float:
    node = SyntheticNode(folder, Job(model_stacks=200), 0)
    node.advance(age_s)
    analysis_s, pause_s, held_bytes = analysis_cost(node)
    update_s = update_cost_s(node, folder)
    cores = update_s / writer.UPDATE_S + analysis_s / pause_s
    print(
        f"after {age_s} s: {update_s * 1e3:.1f} ms an update, {analysis_s * 1e3:.0f} ms an analysis"
        f" every {pause_s:.0f} s in {held_bytes / 1e6:.0f} MB: {cores:.2%} of one core"
    )
    return cores


if __name__ == "__main__":
    ages_s = (120, round(3600 * float(sys.argv[1] if sys.argv[1:] else 10)))
    with tempfile.TemporaryDirectory() as scratch:
        early, late = (cores_at(Path(scratch, str(age)), age) for age in ages_s)
    sys.exit(late > min(_MOST_CORES, _MOST_GROWTH * early))
