"""Measures a refresh of the live view in a run's third minute and in its tenth hour.

python -m benchmarks.live_refresh

It exits with 1 if the later costs half as much again as the earlier.
"""

import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.generate import Job, SyntheticNode
from mlprobe.analyzers.live.rates import Rates
from mlprobe.analyzers.live.rolling import KEEP_S, RollingAnalysis
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.tail import Tail

_REFRESHES = 15
_MOST_GROWTH = 1.5


def refresh_cost_s(folder: Path, age_s: int) -> float:
    """CPU time to read a new second from two nodes and judge the latest minute afresh."""
    job = Job(model_stacks=200)
    nodes = [SyntheticNode(folder, job, rank) for rank in range(job.nodes)]
    for node in nodes:
        node.advance(age_s)
    agents = [Rates(Tail(ChunkFile(node.path), KEEP_S)) for node in nodes]
    tails = [agent.tail for agent in agents]
    costs_s = []
    for _ in range(1 + _REFRESHES):
        for node in nodes:
            node.advance(1)
        began_s = time.process_time()
        for agent in agents:
            agent.update()
        RollingAnalysis().advance(tails, tails, math.inf)
        costs_s.append(time.process_time() - began_s)
    cost_s = statistics.median(costs_s[1:])
    print(f"after {age_s} s: {cost_s * 1000:.0f} ms a refresh, {costs_s[0]:.1f} s to catch up")
    return cost_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        early, late = (refresh_cost_s(Path(scratch, str(age)), age) for age in (120, 36_000))
    sys.exit(late > _MOST_GROWTH * early)
