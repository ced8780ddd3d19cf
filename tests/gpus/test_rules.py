"""Whose a GPU is, and what starves it. Each fault stands beside a healthy twin."""

import pytest

from mlprobe.analyzers.judge.gpus import UNTRIED
from tests.gpus.recordings import GB, PID, Gpu, Rank, analyzed, place

MODEL = {"forward": 0.4, "backward": 0.6}
WAITS = {"forward": 0.1, "backward": 0.1, "item": 0.8}
# Pids as a container's NVML gives them: of the job, and of a stranger.
OURS, THEIRS = 90_001, 90_002
NEIGHBOURS = Gpu(98, {THEIRS: 98}, staying=(THEIRS,))


def alone(folder, shares, busy, **more):
    return analyzed(folder, [Rank(shares)], [Gpu(busy, {PID: busy}, **more)]).summary


def kinds(summary):
    return [finding.kind for finding in summary.findings]


def call(summary):
    return summary.verdict.bottleneck, summary.verdict.confidence


@pytest.mark.parametrize(
    ("rank", "gpus", "known_by"),
    [
        # The script chose another GPU than the one that it was started with.
        (Rank(MODEL, visible=[0]), [Gpu(98, {THEIRS: 98}), Gpu(5, {PID: 5})], "pid"),
        (Rank(MODEL), [Gpu(98, {THEIRS: 98, PID: 0}), Gpu(5, {PID: 5})], "pid"),  # a stray context
        (Rank(MODEL, visible=[1]), [Gpu(98), Gpu(5)], "visible_devices"),
        (Rank(MODEL), [NEIGHBOURS, Gpu(5, {OURS: 5}), Gpu(0)], "elimination"),
        (
            Rank(MODEL, [0, 1], {"LOCAL_RANK": "1", "WORLD_SIZE": "2"}),
            [Gpu(98), Gpu(5)],
            "local_rank",
        ),
    ],
)
def test_a_neighbours_gpu_is_not_the_jobs(tmp_path, rank, gpus, known_by):
    summary = analyzed(tmp_path, [rank], gpus).summary
    assert [(row.index, row.busy, row.known_by) for row in summary.gpus] == [(1, 0.05, known_by)]
    assert call(summary) == ("cpu", "medium")
    assert UNTRIED in summary.verdict.doubts


def test_where_nothing_says_which_gpu_is_the_jobs_there_is_no_verdict(tmp_path):
    summary = analyzed(tmp_path, [Rank(MODEL)], [Gpu(98), Gpu(5)]).summary
    assert (summary.verdict.bottleneck, summary.gpus, summary.findings) == ("unknown", [], [])
    assert "CUDA_VISIBLE_DEVICES" in summary.verdict.reason


@pytest.mark.parametrize(
    ("rank", "gpu", "on_host", "expected"),
    [
        (Rank(MODEL, visible=[]), Gpu(98), False, ("cpu", "high")),
        (Rank(MODEL), Gpu(0), False, ("cpu", "high")),
        (Rank(MODEL), NEIGHBOURS, True, ("cpu", "high")),
        (Rank(MODEL), NEIGHBOURS, False, ("gpu", "low")),  # the job's context may have lingered
    ],
)
def test_a_job_may_only_hold_a_gpu_open(tmp_path, rank, gpu, on_host, expected):
    assert call(analyzed(tmp_path, [rank], [gpu], on_host).summary) == expected


def test_a_gpu_that_nvml_does_not_know_gives_no_verdict(tmp_path):
    assert (
        call(analyzed(tmp_path, [Rank(MODEL, libraries=("other_gpu",))], []).summary)[0]
        == "unknown"
    )


@pytest.mark.parametrize(("pid", "own", "bottleneck"), [(OURS, 49, "gpu"), (PID, 5, "cpu")])
def test_another_program_on_the_jobs_gpu_is_named(tmp_path, pid, own, bottleneck):
    gpu = Gpu(98, {pid: own, THEIRS: 98 - own}, staying=(THEIRS,))
    summary = analyzed(tmp_path, [Rank(WAITS if own > 5 else MODEL)], [gpu]).summary
    assert call(summary) == (bottleneck, "low")
    assert summary.gpus[0].other_pids == [THEIRS]
    assert summary.gpus[0].others_busy == pytest.approx(0.98 - own / 100, abs=0.02)
    if own > 5:
        assert kinds(summary) == ["gpu_shared"]
        assert str(THEIRS) in summary.findings[0].message


def test_an_idle_program_on_the_jobs_gpu_is_no_rival(tmp_path):
    summary = analyzed(tmp_path, [Rank(WAITS)], [Gpu(98, {PID: 98, THEIRS: 0})]).summary
    assert (call(summary), kinds(summary)) == (("gpu", "medium"), [])
    assert summary.gpus[0].other_pids == [THEIRS]


STARVED = {
    "slow_input": ({"input": 0.7, "forward": 0.15, "backward": 0.15}, "input", "more_loaders"),
    "launch_bound": (MODEL, None, "fewer_launches"),
    "gpu_sync": ({"forward": 0.2, "backward": 0.2, "item": 0.6}, "item", "sync_less"),
    "gpu_copies": ({"copy": 0.6, "forward": 0.2, "backward": 0.2}, "copy", "copy_ahead"),
    "hot_line": ({"python": 0.7, "forward": 0.15, "backward": 0.15}, "python", "run_line_less"),
}


@pytest.mark.parametrize("kind", STARVED)
def test_what_starves_a_gpu_is_named_at_the_users_line(tmp_path, kind):
    shares, part, remedy = STARVED[kind]
    summary = alone(tmp_path, shares, busy=25)
    assert kinds(summary) == [kind]
    assert call(summary) == ("input" if kind == "slow_input" else "cpu", "medium")
    assert summary.verdict.remedy == remedy
    assert not part or place(part) in summary.findings[0].message
    faster_cpus = next(row.saved_share for row in summary.what_if if row.change == "cpu")
    assert (faster_cpus is None) is (kind in ("gpu_sync", "gpu_copies"))


@pytest.mark.parametrize("kind", STARVED)
def test_the_same_stacks_beside_a_full_gpu_are_no_fault(tmp_path, kind):
    summary = alone(tmp_path, STARVED[kind][0], busy=98)
    assert (call(summary), kinds(summary)) == (("gpu", "medium"), [])
    assert summary.verdict.doubts == [UNTRIED]
    assert max(abs(row.saved_share or 0) for row in summary.what_if) < 0.01


def test_a_sync_costs_no_more_than_the_gpus_idle_time(tmp_path):
    summary = alone(tmp_path, {"forward": 0.15, "backward": 0.15, "item": 0.7}, busy=70)
    assert [(f.kind, f.saved_share) for f in summary.findings] == [("gpu_sync", 0.3)]
    assert next(row.wall_s for row in summary.what_if if row.change == "cpu") is None


@pytest.mark.parametrize(
    ("part", "remedy"),
    [("scaler", "fuse_scaled_step"), ("trainer", "no_nan_filter"), ("library", None)],
)
def test_a_librarys_own_sync_gets_its_setting_or_no_advice(tmp_path, part, remedy):
    summary = alone(tmp_path, {"forward": 0.2, "backward": 0.2, part: 0.6}, busy=70)
    assert [(row.kind, row.remedy) for row in summary.findings] == [("gpu_sync", remedy)]


def test_a_mig_instance_without_utilisation_says_what_would_show_it(tmp_path):
    verdict = alone(tmp_path, WAITS, busy=-1, is_mig=True).verdict
    assert verdict.bottleneck == "unknown"
    assert "MIG" in verdict.reason and "CUDA_VISIBLE_DEVICES" not in verdict.reason


def test_slow_input_shows_without_utilisation(tmp_path):
    summary = alone(tmp_path, STARVED["slow_input"][0], busy=-1, is_mig=True)
    assert (summary.verdict.bottleneck, kinds(summary)) == ("input", ["slow_input"])


@pytest.mark.parametrize(
    ("sm", "memory", "is_small"), [(25, 10, True), (25, 60, False), (80, 10, False)]
)
def test_a_batch_is_small_if_it_fills_neither_sms_nor_memory(tmp_path, sm, memory, is_small):
    summary = alone(tmp_path, WAITS, 98, counters={"sm_percent": sm}, memory_bytes=memory * GB)
    assert kinds(summary) == (["small_batch"] if is_small else [])
    assert summary.verdict.remedy == ("larger_batch" if is_small else None)


@pytest.mark.parametrize(("memory", "is_small"), [(10, True), (60, False)])
def test_a_launch_bound_job_is_told_if_a_larger_batch_fits(tmp_path, memory, is_small):
    (finding,) = alone(tmp_path, MODEL, 25, memory_bytes=memory * GB).findings
    assert ("The batch is small" in finding.message) is is_small


def test_the_fix_is_in_the_jobs_own_framework(tmp_path):
    assert "JAX array" in alone(tmp_path, {"python": 0.5, "jax": 0.5}, busy=50).verdict.advice


@pytest.mark.parametrize(("sent", "kind"), [(5 * GB, "gpu_copies"), (10**6, "gpu_sync")])
def test_pcie_tells_a_copy_to_the_host_from_a_wait(tmp_path, sent, kind):
    shares = {"forward": 0.2, "backward": 0.2, "fetch": 0.6}
    assert kinds(alone(tmp_path, shares, 30, counters={"pcie_sent_bytes_per_s": sent})) == [kind]


@pytest.mark.parametrize(
    ("events", "limit_w", "causes"),
    [(0x48, 700, ["heat"]), (0x04, 300, ["power_limit"]), (0x04, 700, [])],
)
def test_a_clock_that_is_held_down_is_a_fault_unless_by_design(tmp_path, events, limit_w, causes):
    counters = {"clock_mhz": 1200, "clock_events": events}
    summary = alone(tmp_path, WAITS, 100, counters=counters, power_limit_mw=limit_w * 1000)
    assert summary.gpus[0].throttled_by == causes
    costs = [(f.kind, round(f.cost_s / summary.training_s, 2)) for f in summary.findings]
    assert costs == [("gpu_throttled", 0.4)] * len(causes)


@pytest.mark.parametrize(("tensor", "advised"), [(0, True), (45, False)])
def test_mixed_precision_is_advised_only_where_it_is_missing(tmp_path, tensor, advised):
    summary = alone(tmp_path, WAITS, 98, counters={"tensor_percent": tensor})
    assert (summary.verdict.remedy == "mixed_precision") is advised


LATE = {"input": 0.5, "forward": 0.1, "backward": 0.1, "item": 0.3}


@pytest.mark.parametrize(
    ("shares", "busy", "sm", "late"),
    [
        (LATE, [99, 99, 50], [40, 40, 35], True),  # for its data
        (WAITS, [99, 99, 99], [40, 40, 80], True),  # for its GPU
        (WAITS, [99, 99, 99], [78, 80, 77], False),
        (WAITS, [99, 99, 50], [80, 80, 40], False),  # it has less to do, and waits off its GPU
    ],
)
def test_the_rank_that_comes_late_to_a_collective_is_named(tmp_path, shares, busy, sm, late):
    gpus = [Gpu(busy[n], {PID + n: busy[n]}, counters={"sm_percent": sm[n]}) for n in range(3)]
    verdict = analyzed(tmp_path, [Rank(WAITS), Rank(WAITS), Rank(shares)], gpus).summary.verdict
    # The others wait for it at their `.item()`, which is no fault of that line.
    assert (verdict.remedy == "more_loaders") is (shares is LATE)
    assert (verdict.bottleneck, verdict.pid) == (("straggler", PID + 2) if late else ("gpu", None))
    assert verdict.confidence == ("medium" if late else "low")


@pytest.mark.parametrize(
    ("early", "read", "late"),
    [
        ({"forward": 0.1, "item": 0.4, "barrier": 0.5}, True, True),
        ({"forward": 0.1, "item": 0.4, "barrier": 0.5}, False, True),
        # Only one rank logs its loss. The others wait as long for their own GPUs, in the barrier.
        ({"forward": 0.1, "barrier": 0.9}, True, False),
    ],
)
def test_stacks_alone_name_the_rank_that_others_block_for(tmp_path, early, read, late):
    gpus = [Gpu(99, {PID + n: 99}) for n in range(2 * read)]
    shares = early, {"forward": 0.1, "item": 0.85, "barrier": 0.05}
    ranks = [Rank(own, libraries=("cuda" if read else "other_gpu",)) for own in shares]
    verdict = analyzed(tmp_path, ranks, gpus).summary.verdict
    assert (verdict.bottleneck, verdict.pid) == (("straggler", PID + 1) if late else ("gpu", None))
