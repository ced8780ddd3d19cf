import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mlprobe.agents.budget import EARLY_US, Budget
from mlprobe.recording.reader import read
from tests.harness import MLPROBE, mlprobe, profile, require, summary_in

CROWDED = Path(__file__).parents[2] / "benchmarks" / "overhead" / "jobs" / "threads.py"


@pytest.mark.parametrize("percent", [0.5, 1, 4])
def test_the_tick_rate_settles_where_the_budget_is_kept(percent):
    budget, cpu_s, tick_cpu_s = Budget(percent), 0.0, 0.002
    for second in range(200):
        cpu_s += budget.tick_hz * tick_cpu_s
        budget.adapt(EARLY_US + second * 1_000_000, cpu_s)
    assert 0.7 * percent < budget.tick_hz * tick_cpu_s / 2 * 100 < percent


def settled_cores(budget, flight_recorder_cores=0.0):
    cpu_s, tick_cpu_s = 0.0, 0.002
    for second in range(200):
        cpu_s += budget.tick_hz * tick_cpu_s
        budget.flight_recorder_s += flight_recorder_cores
        budget.adapt(EARLY_US + second * 1_000_000, cpu_s)
    return budget.tick_hz * tick_cpu_s + flight_recorder_cores


def test_beside_a_team_on_every_core_the_budget_is_of_one_core():
    budget = Budget()
    budget.job_cores = 64
    assert settled_cores(budget) > 0.01
    budget = Budget()
    budget.job_cores, budget.team_fills_the_cores = 64, True
    assert 0.002 < settled_cores(budget) < 0.005


def test_beside_a_team_stacks_come_before_ticks():
    budget, cpu_s = Budget(), 0.0
    budget.team_fills_the_cores = True
    for second in range(1, 29):
        budget.adapt(second * 1_000_000, cpu_s)
        cpu_s += budget.tick_hz * (1 + budget.stacks_per_tick) * 0.001
    assert 1.5 <= budget.tick_hz < 2 and budget.stacks_per_tick >= 5


def test_flight_recorders_threads_count_towards_the_budget():
    assert 0.007 < settled_cores(Budget(), flight_recorder_cores=0.003) < 0.01


@pytest.mark.parametrize("start_up_s", [0.15, 0.3, 0.4])
def test_the_first_half_minute_spends_what_the_start_up_left_and_no_more(start_up_s):
    budget, cpu_s = Budget(), start_up_s
    for second in range(1, 31):
        budget.adapt(second * 1_000_000 - 1, cpu_s)
        cpu_s += budget.tick_hz * 0.002 * (second < 30)
    assert 0.8 < cpu_s / (2 * 0.02 * 30) < 0.92


def test_work_that_begins_late_is_sampled_densely_and_the_budget_still_holds():
    budget, cpu_s, ticks = Budget(), 0.0, []
    for second in range(1, 78):
        t_us = second * 1_000_000
        ticks.append(budget.tick_hz)
        # A start-up that gets costly enough to bring the rate down to its floor.
        cpu_s += budget.tick_hz * 0.0008 + 0.01 * (45 < second <= 67)
        budget.adapt(t_us, cpu_s)
        if second == 67:
            budget.notice_new_work(t_us)
    assert ticks[66] < 2 and sum(ticks[67:76]) > 100
    assert cpu_s < 2 * (0.02 * 30 + 0.005 * 47)


def test_new_work_does_not_raise_the_rates_of_a_job_that_is_over_the_budget_at_the_lowest():
    budget = Budget()
    for second in range(1, 200):
        budget.adapt(second * 1_000_000, 0.02 * second)
    lowest_hz = budget.tick_hz
    budget.notice_new_work(200_000_000)
    assert budget.tick_hz == lowest_hz < 1


@pytest.mark.parametrize("text", ["0", "80", "nan", "much"])
def test_a_budget_that_makes_no_sense_is_refused(text):
    done = mlprobe("run", "--budget", text, "--", "true")
    assert done.returncode == 2 and "not a percentage" in done.stderr


def test_a_crowded_job_gets_lower_rates_that_are_reported_and_lose_no_bytes(tmp_path):
    summary = profile(tmp_path, sys.executable, CROWDED, 8, env=os.environ | {"MARKS": os.devnull})
    lowered = {row["name"] for row in summary["sensors"] if "--budget" in (row["reason"] or "")}
    assert lowered >= {"threads", "flows"}
    ours = [flow for flow in summary["flows"] if flow["pid"]]
    assert len(ours) >= 1900
    assert len({flow["sent_bytes"] for flow in ours}) == 1  # each carried the same pings


def test_rdma_counters_are_read_in_the_kernels_units(tmp_path):
    require(subprocess.run(["unshare", "-Urm", "true"]).returncode == 0, "user namespaces")
    script = """
        mount -t tmpfs none /sys/class && mkdir -p "$FAKE" && cd "$FAKE" && mkdir counters
        echo '4: ACTIVE' >state; echo '100 Gb/sec (4X EDR)' >rate
        echo 250 >counters/port_xmit_data; echo 5 >counters/port_rcv_data; exec "$@"
    """
    holder = (
        "mount -t tmpfs none /dev; mkdir /dev/infiniband; exec sleep 2 5>/dev/infiniband/uverbs0"
    )
    run = [*MLPROBE, "run", "-o", tmp_path, "--", "unshare", "-m", "sh", "-c", holder]
    subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, "sh", *run],
        env=os.environ | {"FAKE": "/sys/class/infiniband/mlx5_0/ports/1"},
        check=True,
    )
    rows = read(next(tmp_path.glob("*.mlprobe")))["rdma"]
    assert rows.iloc[-1].tolist()[1:] == ["mlx5_0:1", 100_000, 1000, 20]
    assert "rdma" in json.dumps(summary_in(tmp_path)["sensors"])
