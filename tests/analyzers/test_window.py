import numpy as np
import pytest

from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.stacks import UNSEEN
from mlprobe.analyzers.window import training_window


@pytest.mark.parametrize(
    ("wall_s", "traffic_until_s", "end_s"),
    [(23, 20, 20), (26, 24, 24), (40, 20, 40)],
    ids=["shutting down", "still exchanging", "too long to be shutting down"],
)
def test_time_without_stacks_after_the_last_step(wall_s, traffic_until_s, end_s):
    grid = Grid(0, wall_s)
    worker = Process("node", 1, [], {}, 0, wall_s, role="worker")
    worker.series = {"alive": grid.spread(0, wall_s), "job_bytes": grid.spread(0, traffic_until_s)}
    worker.phases = {"step": np.where(np.arange(grid.bins) < 80, grid.step_s, 0)}
    worker.labels = {UNSEEN: grid.spread(20, wall_s)}
    assert grid.time_s(training_window([worker], grid, ended_well=True).end) == end_s
