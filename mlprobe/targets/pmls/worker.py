"""A worker: read the table, compute a gradient, add the step to the table, advance the clock."""

import numpy as np

from mlprobe.targets import data, model
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.pmls import protocol
from mlprobe.targets.pmls.table import Table
from mlprobe.targets.scorer import Scorer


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
    for step in range(work.steps):
        update = model.gradient(work, read_parameters(), rows.batch(step, work.batch))
        update *= -work.lr / work.workers
        for key, increment in protocol.split(update, len(servers)).items():
            table.inc(key, increment)
        table.clock()
        if scorer:
            scorer.progress(step + 1)
    table.synchronize()
    if scorer:
        scorer.finish(read_parameters())


if __name__ == "__main__":
    main()
