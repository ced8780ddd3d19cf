"""Memory, on generated recordings whose answers are known."""

import math
import random

import pytest

import mlprobe
from benchmarks.generate import Job, SyntheticNode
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
    "a trickle": (lambda t: 500 + 0.3 * t, False),
}


@pytest.mark.parametrize("name", SHAPES)
def test_only_growth_that_does_not_level_off_is_a_finding(tmp_path, name):
    shape, leaks = SHAPES[name]
    summary = recorded(tmp_path, shape)
    assert on_memory(summary) == ["memory_growth"] * leaks
    assert (summary["memory"][0]["full_in_s"] is not None) == leaks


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
    assert "raise the limit" in summary["verdict"]["advice"]


def test_a_recording_of_resident_sizes_gives_what_it_can(tmp_path):
    node = SyntheticNode(tmp_path, Job(1), 0)
    node.advance(10)
    node.close()
    profile = mlprobe.load(tmp_path)
    (memory,) = profile.summary["memory"]
    assert (memory["peak_bytes"], memory["limit_bytes"]) == (2**30, 256 * 10**9)
    assert (memory["shared_once"], memory["full_in_s"]) == (False, None)
    assert set(profile.tables["process_memory"].held_bytes) == {2**30}
