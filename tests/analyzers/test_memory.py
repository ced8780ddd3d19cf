"""Memory, on generated recordings whose answers are known."""

import json
import math
import random
import re
import signal
from types import SimpleNamespace

import numpy as np
import pytest

import mlprobe
from benchmarks.generate import Job, SyntheticNode
from mlprobe.analyzers.judge.memory import Host, Trend, horizon_s, trend_of
from tests import harness

MB, LIMIT = 10**6, 8000 * 10**6


def recorded(folder, own_mb, seconds=60, forks=(), cgroup_mb=None, rows=(), exit_code=0):
    """`own_mb` and `cgroup_mb` are functions of time. `forks` are rows of `process_memory`."""
    node = SyntheticNode(folder, Job(1, workers=1 + len(forks), step_s={"compute": 1.0}), 0)
    add = node._writer.add
    for second in range(seconds):
        t_us, held = second * 10**6, int(own_mb(second) * MB)
        used = int(cgroup_mb(second) * MB) if cgroup_mb else held
        add("memory", t_us, LIMIT, used, 1, used, -1)
        add("process_memory", t_us, 0, held, 0, 0, 0, 0)
        for serial, fork in enumerate(forks, 1):
            add("process_memory", t_us, serial, *fork)
        node.advance(1)
    for row in rows:
        add(*row)
    node.close(exit_code)
    return mlprobe.load(folder).summary


def on_memory(summary):
    return [row["kind"] for row in summary["findings"] if row["kind"].startswith("memory")]


def test_a_leak_gives_its_rate_and_when_the_limit_is_reached(tmp_path):
    summary = recorded(tmp_path, lambda t: 1000 + 10 * t)
    (node,) = summary["memory"]
    assert (node["peak_bytes"], node["limit_bytes"]) == (1590 * MB, LIMIT)
    assert node["growth_bytes_per_s"] == pytest.approx(10 * MB, rel=0.02)
    assert node["full_in_s"] == pytest.approx(641, rel=0.03)
    assert summary["processes"][0]["memory"]["full_in_s"] == node["full_in_s"]
    (finding,) = (row for row in summary["findings"] if row["kind"] == "memory_growth")
    assert (finding["cost_s"], "pid 4000" in finding["message"]) == (None, True)


def noisy(shape, seed=0):
    draw = random.Random(seed)
    return lambda t: shape(t) + draw.uniform(0, 300)


SHAPES = {
    "a leak that slows the steps": (lambda t: 500 + 100 * math.sqrt(t), True),
    "a leak at each epoch": (lambda t: 500 + 100 * (t // 7), True),
    "a leak under large buffers": (noisy(lambda t: 500 + 20 * t), True),
    "a leak that begins late": (lambda t: 500 + 20 * max(t - 25, 0), True),
    "a leak that is freed at the end": (lambda t: 500 + min(10 * t, 75 * (59 - t)), True),
    "a cache that is full at last": (lambda t: 500 + 40 * min(t, 42), False),
    "a cache that fills at random": (lambda t: 3000 - 2500 * math.exp(-t / 20), False),
    "an allocator's warm-up": (noisy(lambda t: 500 + 200 * min(t, 8)), False),
    "a sawtooth": (lambda t: 500 + 100 * (t % 13), False),
    "a buffer for the last checkpoint": (lambda t: 500 + 2000 * (t > 50), False),
    "a cache that is full just before the end": (lambda t: 500 + 40 * min(t, 51), False),
    "a return to where it began": (lambda t: 606 if t < 12 else 367 + 5 * (t - 12), False),
    "a trickle": (lambda t: 500 + 0.3 * t, False),
}


@pytest.mark.parametrize("name", SHAPES)
def test_only_growth_that_does_not_level_off_is_a_finding(tmp_path, name):
    shape, leaks = SHAPES[name]
    summary = recorded(tmp_path, shape)
    assert on_memory(summary) == ["memory_growth"] * leaks
    assert (summary["memory"][0]["full_in_s"] is not None) == leaks


def test_a_leak_in_jumps_or_under_noise_is_not_taken_to_have_stopped():
    draw = np.random.default_rng(0)
    times_s = np.arange(0, 120, 0.25)
    for _ in range(200):
        epoch_s, noise_mb = draw.uniform(0.25, 15), draw.choice([0, 30, 100])
        kept_mb = 10 * epoch_s * ((times_s + draw.uniform(0, epoch_s)) // epoch_s)
        values = (500 + kept_mb + draw.uniform(0, noise_mb, len(times_s))) * MB
        assert trend_of(values, 0.25, 0.25, LIMIT).lasting, (epoch_s, noise_mb)


def test_a_cache_is_no_leak_once_it_has_been_full_for_an_eighth_of_training():
    draw = np.random.default_rng(0)
    times_s = np.arange(0, 120, 0.25)
    for _ in range(200):
        full_s, noise_mb = draw.uniform(5, 105), draw.choice([0, 10])
        values = (500 + 10 * times_s.clip(0, full_s) + draw.uniform(0, noise_mb, 480)) * MB
        assert not trend_of(values, 0.25, 0.25, LIMIT).lasting, (full_s, noise_mb)


@pytest.mark.parametrize(
    ("mb_per_s", "exit_code", "first"),
    [
        (10, 0, False),  # it has ended, with room to spare
        (100, 0, False),
        (10, -signal.SIGINT, True),  # stopped after a minute, and full in eleven
        (2, -signal.SIGINT, False),  # full in an hour, of which a minute says little
    ],
)
def test_a_leak_is_the_first_advice_only_if_the_job_would_run_out(
    tmp_path, mb_per_s, exit_code, first
):
    summary = recorded(tmp_path, lambda t: 1000 + mb_per_s * t, exit_code=exit_code)
    (leak,) = (row for row in summary["findings"] if row["kind"] == "memory_growth")
    assert (summary["verdict"]["advice"] == leak["fix"]) == first


@pytest.mark.parametrize(("total", "runs_out"), [(600, False), (100_000, True)])
def test_a_stopped_loop_that_says_how_long_it_is_decides_whether_it_would_run_out(total, runs_out):
    """At a step a second, the first has nine minutes to go, and memory is full in eleven."""
    series = SimpleNamespace(total=total, done=60, count=60, per_s=1.0)
    steps, window = SimpleNamespace(series={0: series}), SimpleNamespace(length_s=60)
    run = SimpleNamespace(exit_code=None, steps=steps, window=window)
    memory = SimpleNamespace(kill=None, agent_killed_s=None)
    host = Host("node0", memory, Trend(10 * MB, 0, 0, True), {}, 6600 * MB, horizon_s(run))
    assert (host.leaks, host.runs_out) == (True, runs_out)


def test_a_leak_is_quoted_from_its_ends(tmp_path):
    (leak,) = recorded(tmp_path, lambda t: 200 + 10 * t)["findings"]
    first_mb, last_mb = map(int, re.search(r"from (\d+) MB to (\d+) MB", leak["message"]).groups())
    assert (first_mb, last_mb) == pytest.approx((200, 790), abs=15)


def memory_advice(folder):
    return json.loads(harness.mlprobe("predict", folder, "--json").stdout)["size"][1]


def test_predict_counts_shared_pages_once_against_the_jobs_own_limit(tmp_path):
    recorded(tmp_path, lambda t: 700, 10, forks=[(700 * MB, 600 * MB, 0, 0, 0)] * 8)
    row = memory_advice(tmp_path)
    assert (row["used"], row["available"], row["enough"]) == (1500 * MB, LIMIT, 2**31)


def test_predict_offers_no_smaller_machine_to_a_job_that_still_grows(tmp_path):
    recorded(tmp_path, lambda t: 1000 + 10 * t)
    row = memory_advice(tmp_path)
    assert (row["enough"], "still growing" in row["message"]) == (None, True)


def test_a_job_near_its_limit_is_told_before_it_costs_time(tmp_path):
    assert on_memory(recorded(tmp_path / "near", lambda t: 7600, 10)) == ["memory_pressure"]
    assert on_memory(recorded(tmp_path / "far", lambda t: 6400, 10)) == []


def test_the_pages_that_large_forks_copy_are_seen_in_the_cgroup(tmp_path):
    fork = (2000 * MB, 2000 * MB, 0, 0, 1)
    summary = recorded(
        tmp_path, lambda t: 2000, forks=[fork, fork], cgroup_mb=lambda t: 2000 + 20 * t
    )
    assert summary["memory"][0]["peak_bytes"] == pytest.approx(3180 * MB)
    assert on_memory(summary) == ["memory_growth"]


KILL, END = ("oom_kills", 10**7, 10**6, 1), ("exits", 10**7, 0)


@pytest.mark.parametrize(
    ("rows", "exit_code", "killed"),
    [
        ([KILL, END], -9, True),
        ([END], -9, False),  # by a scheduler, or by hand
        ([("oom_kills", 2 * 10**6, 10**6, 1), END], -9, False),  # a neighbour was, long before
        ([KILL, END], 0, False),  # a neighbour was, as the job ended
        ([("aftermath", 11 * 10**6, -9, 1)], -9, True),
        ([("aftermath", 11 * 10**6, -9, 0)], -9, False),  # only the agent was
    ],
)
def test_a_kill_is_the_jobs_only_with_the_kernels_count_and_a_victim(
    tmp_path, rows, exit_code, killed
):
    summary = recorded(tmp_path, lambda t: 500, 10, rows=rows, exit_code=exit_code)
    assert bool(summary["memory"][0]["oom_kill"]) == killed
    assert any("Out of memory" in row["message"] for row in summary["findings"]) == killed


def test_a_kill_in_the_first_moment_has_a_report_and_blames_no_other_program(tmp_path):
    node = SyntheticNode(tmp_path, Job(1), 0)
    node._writer.add("ticks", 100_000)
    node._writer.add("memory", 100_000, LIMIT, 40 * MB, 1, 40 * MB, -1)
    node._writer.add("process_memory", 100_000, 0, 3 * MB, 0, 0, 0, 0)
    node._writer.add("aftermath", 400_000, -9, 1)
    node._writer.flush(100_000)
    assert harness.mlprobe("report", tmp_path).returncode == 0
    summary = harness.summary_in(tmp_path)
    assert "It came suddenly" in summary["findings"][0]["message"]
    assert summary["verdict"]["remedy"] == "raise_memory_limit"


def test_a_recording_of_resident_sizes_gives_what_it_can(tmp_path):
    node = SyntheticNode(tmp_path, Job(1), 0)
    node.advance(10)
    node.close()
    profile = mlprobe.load(tmp_path)
    (memory,) = profile.summary["memory"]
    assert (memory["peak_bytes"], memory["limit_bytes"]) == (2**30, 256 * 10**9)
    assert (memory["shared_once"], memory["full_in_s"]) == (False, None)
    assert set(profile.tables["process_memory"].held_bytes) == {2**30}
