import time
from pathlib import Path

import numpy as np
import pytest

from mlprobe.agents.wall_clock import WallClock
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.merge.clocks import End, offsets
from mlprobe.recording.chunks import ChunkFile
from tests.rewrite import rewrite

REAL_RUN = Path(__file__).parents[1] / "recording" / "format-1"


@pytest.mark.parametrize("ahead_s", [3.5, -7, 3600])
def test_a_node_whose_clock_is_off_still_lines_up(tmp_path, ahead_s):
    for path, shift_s in zip(sorted(REAL_RUN.glob("*.mlprobe")), (0, ahead_s), strict=True):
        rewrite(path, tmp_path, started_at=ChunkFile(path).header.started_at + shift_s, job_id=None)
    true, skewed = (analyze_paths([folder]).summary.as_dict() for folder in (REAL_RUN, tmp_path))

    assert [clock["ahead_s"] for clock in true["clocks"]] == [0, 0]
    (clock,) = (clock for clock in skewed["clocks"] if clock["node"] == "node1")
    assert abs(clock["ahead_s"] - ahead_s) <= clock["error_s"] < 0.1
    assert skewed["wall_s"] == pytest.approx(true["wall_s"], abs=0.1)
    assert skewed["resources"] == pytest.approx(true["resources"], abs=0.03)
    (said,) = (row["reason"] for row in skewed["sensors"] if row["name"] == "clock")
    assert "node1 was" in said and "within 0.0" in said


def one_way_flow(random, ahead_s):
    """Both ends of bursts that take 5 ms each way, each end sampled at its own random times."""
    bursts = np.cumsum(random.exponential(0.2, 100))

    def end(skew_s, sent_lag, acknowledged_lag, received_lag):
        times = np.cumsum(random.uniform(0.01, 0.05, 600))
        counts = (
            np.searchsorted(bursts + lag, times[:-1]) * 1000
            for lag in (sent_lag, acknowledged_lag, received_lag)
        )
        return End(times[:-1] + skew_s, times[1:] + skew_s, *counts)

    return end(ahead_s[0], 0, 0.01, np.inf), end(ahead_s[1], np.inf, np.inf, 0.005)


@pytest.mark.parametrize("seed", range(10))
def test_every_offset_of_a_chain_is_within_its_stated_error(seed):
    random = np.random.default_rng(seed)
    truth = [0, 0, 0, *random.uniform(-20, 20, 2)]
    ends = [{} for _ in truth]
    for n in range(len(truth) - 1):
        key = (f"{n}:1", f"{n + 1}:2")
        ends[n][key], ends[n + 1][key[::-1]] = one_way_flow(random, truth[n : n + 2])
    found = {
        one.node: one
        for one in offsets([*((str(n), own) for n, own in enumerate(ends)), ("apart", {})])
    }
    for n, ahead_s in enumerate(truth):
        assert abs(found[str(n)].ahead_s - ahead_s) <= found[str(n)].error_s < 0.3
    assert (found["apart"].ahead_s, found["apart"].error_s) == (0, None)


@pytest.mark.parametrize("step_s", [60, -60, 5])
def test_stamps_from_both_sides_of_a_step_keep_their_place(monkeypatch, step_s):
    now = {"steady": 0, "step": 0}
    monkeypatch.setattr(time, "time_ns", lambda: (1000 + now["steady"] + now["step"]) * 10**9)
    clock, stamps_us = WallClock(lambda: now["steady"] * 10**6), {}
    for second in range(1, 60):
        now.update(steady=second, step=step_s * (second > 50))
        stamps_us[second] = time.time_ns() // 1000
        clock.origin_us()
    for second in (10, 44, 51, 59):
        assert clock.recorded_us(stamps_us[second]) == second * 10**6
