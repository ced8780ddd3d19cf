"""Several ranks: transfer against waiting, and who is late."""

import random

import pytest
from msgspec.structs import replace

import mlprobe
from mlprobe.compare.comparison import compare
from mlprobe.compare.runs import summaries_at
from mlprobe.errors import MlprobeError
from tests.traces.built import LOADER, Trace, data_parallel, folder_of


def third_is_slow(step):
    return [40, 40, 90 + step % 3, 40]


def summary_of(traces, tmp_path):
    return mlprobe.load(folder_of(traces, tmp_path)).summary


def blamed(summary):
    return summary["verdict"]["bottleneck"], summary["trace"]["late_rank"]


@pytest.mark.parametrize("ahead_ms", [[0, 0, 0, 0], [3, 0, -70, 101], [0, 4e6, -9e5, 1]])
def test_the_late_rank_is_named_whatever_the_clocks_say(tmp_path, ahead_ms):
    summary = summary_of(data_parallel(third_is_slow, ahead_ms=ahead_ms), tmp_path)
    assert blamed(summary) == ("straggler", 2) and summary["verdict"]["pid"] == 1002
    [row] = summary["trace"]["collectives"]
    assert (row["transfer_s"], row["wait_s"]) == pytest.approx((24 * 0.01, 18 * 0.051), abs=1e-4)
    found_ms = [rank["ahead_s"] * 1000 + ahead_ms[0] for rank in summary["trace"]["ranks"]]
    assert found_ms == pytest.approx(ahead_ms, abs=0.01)
    assert summary["wall_s"] == pytest.approx(0.606, abs=1e-4)
    [finding] = [found for found in summary["findings"] if found["kind"] == "straggler"]
    assert (finding["ranks"], finding["remedy"]) == ([2], "rebalance")
    assert finding["cost_s"] == pytest.approx(18 * 0.051 / 4, abs=1e-4)
    assert finding["saved_share"] == pytest.approx(18 * 0.051 / 4 / 0.606, abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_collectives_are_matched_though_some_are_missing(tmp_path, seed):
    chance = random.Random(seed)
    work = [[chance.uniform(20, 90) for _ in range(3)] for _ in range(20)]
    ahead_ms = [chance.uniform(-5000, 5000) for _ in range(3)]
    traces = data_parallel(work.__getitem__, 10, range(20), ahead_ms)
    kept = [sorted(chance.sample(range(20), 16)) for _ in traces]
    for trace, steps in zip(traces, kept, strict=True):
        collectives = [event for event in trace.events if "nccl" in event["name"]]
        for step in set(range(20)) - set(steps):
            trace.events.remove(collectives[step])
    table = mlprobe.load(folder_of(traces, tmp_path)).tables["collectives"]
    for rank, steps in enumerate(kept):
        seen = [[work[step][r] for r in range(3) if step in kept[r]] for step in steps]
        expected = [
            max(times) - work[step][rank] if len(times) > 1 else -1000
            for step, times in zip(steps, seen, strict=True)
        ]
        found = table[table["rank"] == rank].wait_s.fillna(-1) * 1000
        assert [*found] == pytest.approx(expected, abs=0.01)


def test_a_slow_link_blames_no_rank(tmp_path):
    summary = summary_of(data_parallel(lambda _: [30, 30], 70, ahead_ms=[0, 25]), tmp_path)
    assert blamed(summary) == ("network", None)
    assert (summary["verdict"]["share"], summary["verdict"]["confidence"]) == (0.7, "medium")


def test_without_all_ranks_a_slow_link_is_in_doubt(tmp_path):
    verdict = summary_of(data_parallel(lambda _: [30, 30], 70, world_size=128), tmp_path)["verdict"]
    assert verdict["confidence"] == "low" and "2 of 128" in verdict["doubts"][0]


def test_ranks_that_take_turns_have_no_culprit(tmp_path):
    traces = data_parallel(lambda step: [90 if step % 3 == r else 10 for r in range(3)])
    summary = summary_of(traces, tmp_path)
    assert blamed(summary) == ("straggler", None) and summary["verdict"]["pid"] is None


def test_one_late_start_is_no_firm_verdict(tmp_path):
    summary = summary_of(data_parallel(lambda step: [40, 40 if step else 2000]), tmp_path)
    assert summary["verdict"]["confidence"] == "low"


def test_a_wait_for_whichever_batch_is_slow_is_input(tmp_path):
    traces = [Trace(rank, 2) for rank in range(2)]
    for step, now in enumerate(range(0, 600, 100)):
        for rank, trace in enumerate(traces):
            fetch = 70 * (step % 2 == rank)
            trace.step(now, 100)
            trace.add("user_annotation", LOADER, now, fetch)
            trace.kernel(now + fetch, 25)
            trace.collective(now + fetch + 25, now + 100)
    summary = summary_of(traces, tmp_path)
    assert (summary["verdict"]["bottleneck"], summary["verdict"]["share"]) == ("input", 0.7)


def test_a_wait_that_compute_hides_costs_nothing(tmp_path):
    traces = [Trace(rank, 2) for rank in range(2)]
    for now in range(0, 500, 100):
        for trace, ready in zip(traces, (10, 70), strict=True):
            trace.step(now, 100)
            trace.kernel(now, 100)
            trace.collective(now + ready, now + 80)
    summary = summary_of(traces, tmp_path)
    assert blamed(summary) == ("gpu", None)
    assert summary["trace"]["collectives"][0]["wait_s"] == pytest.approx(0.3, abs=1e-4)


def test_lateness_is_followed_through_process_groups(tmp_path):
    """Rank 3 holds up rank 2 in their pair. Both then come late to ranks 0 and 1."""
    traces = [Trace(rank, 4, ahead_ms=37 * rank) for rank in range(4)]
    for now in range(0, 500, 100):
        for rank, trace in enumerate(traces):
            ready, paired = 80 if rank == 3 else 20, 85 if rank >= 2 else 25
            trace.step(now, 100)
            trace.kernel(now, ready)
            trace.collective(now + ready, now + paired, group=[rank & 2, rank | 1])
            trace.collective(now + paired, now + 100, group=[rank & 1, rank | 2])
    summary = summary_of(traces, tmp_path)
    assert blamed(summary) == ("straggler", 3)
    [row] = summary["trace"]["collectives"]
    assert (row["group_size"], row["mean_bytes"]) == (2, 2000)
    assert row["wait_s"] == pytest.approx(5 * 3 * 0.06, abs=1e-4)


def test_a_pipelines_sends_are_not_split(tmp_path):
    traces = data_parallel(lambda _: [10, 30], 70, group=[0, 1], operation="recv")
    summary = summary_of(traces, tmp_path)
    assert summary["trace"]["collectives"][0]["wait_s"] is None
    assert (summary["verdict"]["confidence"], summary["verdict"]["remedy"]) == ("low", None)


@pytest.mark.parametrize(("hosts", "bottleneck"), [("ab", "network"), ("aa", "cpu")])
def test_gloo_within_one_host_is_no_network(tmp_path, hosts, bottleneck):
    traces = [Trace(rank, 2, host_name=host) for rank, host in enumerate(hosts)]
    for now in range(0, 500, 100):
        for trace in traces:
            trace.step(now, 100)
            trace.add("cpu_op", "aten::mm", now, 20)
            trace.add("cpu_op", "autograd::engine::evaluate_function: Reduce", now + 20, 80)
            trace.add("user_annotation", "gloo:all_reduce", now + 21, 78, tid=9)
    summary = summary_of(traces, tmp_path)
    assert summary["verdict"]["bottleneck"] == bottleneck
    assert summary["activities"]["parameter_exchange"] == 0.78


def test_a_repeating_schedule_is_one_run_without_its_pauses(tmp_path):
    for name, steps in {"first": range(3), "second": range(30, 33)}.items():
        folder_of(data_parallel(third_is_slow, steps=steps), tmp_path / name, ".json.gz")
    folder_of(data_parallel(third_is_slow, steps=range(3)), tmp_path / "unpacked")
    profile = mlprobe.load(tmp_path)
    summary = profile.summary
    assert blamed(summary) == ("straggler", 2) and not profile.notes
    assert [row["span_s"] for row in summary["gpu_time"]] == pytest.approx([0.606] * 4)
    assert (summary["workers"], summary["steps"]["count"]) == (4, 6)


def test_of_two_runs_in_a_folder_the_latest_is_reported(tmp_path):
    folder_of(data_parallel(third_is_slow), tmp_path / "earlier")
    folder_of(data_parallel(lambda _: [90, 90], ahead_ms=[6e4, 6e4]), tmp_path / "later")
    profile = mlprobe.load(tmp_path)
    assert (profile.summary["workers"], blamed(profile.summary)) == (2, ("gpu", None))
    assert "several runs" in profile.notes[0]


def test_traces_are_compared_by_the_step(tmp_path):
    before = folder_of(data_parallel(lambda _: [90, 90], steps=range(3)), tmp_path / "before")
    after = data_parallel(lambda _: [70, 70])[0].write(tmp_path / "after.json")
    sides = [summaries_at(path, []) for path in (before, after)]
    change = compare(*sides)["per_step"]
    assert (change["outcome"], change["change"]) == ("faster", -0.2)
    with pytest.raises(MlprobeError, match="only part of its run"):
        compare(sides[0], [replace(sides[1][0], steps=None)])


def test_ranks_of_one_host_that_are_minutes_apart_are_in_doubt(tmp_path):
    traces = data_parallel(lambda _: [40, 90], ahead_ms=[0, 3e5])
    for trace in traces:
        trace.header["host_name"] = "a"
    verdict = summary_of(traces, tmp_path)["verdict"]
    assert verdict["confidence"] == "low" and "5.0 min apart" in verdict["doubts"][0]
