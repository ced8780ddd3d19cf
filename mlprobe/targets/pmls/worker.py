"""A worker: read the table, compute a gradient, add the step to the table, advance the clock."""

import random
import time

import numpy as np

from mlprobe.targets import data, model
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.pmls import protocol
from mlprobe.targets.pmls.table import Table
from mlprobe.targets.scorer import Scorer

# A straggler sleeps rather than spins, so that it takes no core from the workers beside it.
STRAGGLER_SLOWDOWN = 3


def main() -> None:
    assignment = Assignment.from_environment()
    work, servers = assignment.work, assignment.addresses["server"]
    rows, held_out = data.load(work, assignment.index)
    parameters = np.empty(work.parameters, np.float32)
    views = protocol.split(parameters, len(servers))
    table = Table(servers, work.staleness)

    def read_parameters() -> np.ndarray:
        for key, view in views.items():
            view[:] = table.get(key)
        return parameters

    scorer = Scorer(work, held_out) if assignment.index == 0 else None
    lots = random.Random(work.seed)  # every worker draws the same
    for step in range(work.steps):
        read_parameters()
        if scorer:
            scorer.progress(step, parameters)
        began_s = time.thread_time()
        update = model.gradient(work, parameters, rows.batch(step, work.batch))
        if work.straggler:
            slow = lots.randrange(work.workers) if work.straggler == "random" else work.workers - 1
            if slow == assignment.index:
                time.sleep((STRAGGLER_SLOWDOWN - 1) * (time.thread_time() - began_s))
        update *= -work.lr / work.workers
        for key, increment in protocol.split(update, len(servers)).items():
            table.inc(key, increment)
        table.clock()
    table.synchronize()
    if scorer:
        scorer.finish(read_parameters())


if __name__ == "__main__":
    main()
