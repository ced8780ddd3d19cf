"""One process, with each thing that can hold it back."""

import pytest

import mlprobe
from mlprobe.analyzers.traces import events
from tests.traces.built import GEMM, LOADER, Trace


def gpu_bound(trace, now):
    trace.kernel(now, 95)
    trace.add("cuda_runtime", "cudaStreamSynchronize", now + 1, 94)
    trace.kernel(now + 96, 4, "small")


def input_bound(trace, now):
    trace.add("user_annotation", LOADER, now, 70)
    trace.kernel(now + 70, 30)


def launch_bound(trace, now):
    for at in range(100):
        trace.kernel(now + at, 0.1)
    # The GPU is done already, so this waits for nothing.
    trace.add("cuda_runtime", "cudaStreamSynchronize", now + 99.5, 0.005)


def sync_bound(trace, now):
    trace.add("python_function", "job/train.py(12): accuracy", now, 100)
    for at in range(now, now + 100, 5):
        trace.kernel(at, 2)
        trace.add("cpu_op", "aten::item", at + 0.1, 1.9)
        trace.add("cuda_runtime", "hipStreamSynchronize", at + 0.2, 1.8)


def copy_bound(trace, now):
    trace.add("cuda_runtime", "cudaMemcpyAsync", now, 60)
    trace.add("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", now, 60, 0, 7)
    trace.kernel(now + 60, 40)


def sleeping(trace, now):
    trace.kernel(now, 20)
    trace.add("python_function", "<built-in function sleep>", now + 20, 80)


def elsewhere(trace, now):
    trace.kernel(now, 20)
    trace.add("user_annotation", "augment", now + 20, 80)


def operators(trace, now):
    trace.add("cpu_op", "aten::linear", now, 90)
    trace.add("cpu_op", "aten::addmm", now + 5, 80)
    trace.add("cpu_op", "aten::copy_", now + 5, 10)
    trace.add("cpu_op", "aten::relu", now + 91, 9)
    # Another thread fetches ahead, and holds nothing up.
    trace.add("user_annotation", LOADER, now, 95, tid=5)


def built(job, marked=True, **options):
    trace = Trace(**options)
    for now in range(0, 500, 100):
        job(trace, now)
        if marked:
            trace.step(now, 100)
    return trace


def summary_of(trace, tmp_path):
    return mlprobe.load(trace.write(tmp_path / "trace.json")).summary


@pytest.mark.parametrize(
    ("job", "bottleneck", "share", "kinds", "remedy"),
    [
        (gpu_bound, "gpu", 0.99, [], None),
        (input_bound, "input", 0.7, ["slow_input"], "more_loaders_if_safe"),
        (launch_bound, "cpu", 0.9, ["launch_bound"], "fewer_launches"),
        (sync_bound, "cpu", 0.6, ["gpu_sync", "launch_bound"], "sync_less"),
        (copy_bound, "cpu", 0.6, ["gpu_copies"], "copy_ahead"),
        (sleeping, "idle", 0.8, ["sleeping"], "remove_sleep"),
        (elsewhere, "unknown", 0.8, [], None),
        (operators, "cpu", 1, [], None),
    ],
)
def test_the_verdict_names_what_starves_the_work(tmp_path, job, bottleneck, share, kinds, remedy):
    summary = summary_of(built(job), tmp_path)
    verdict = summary["verdict"]
    assert (verdict["bottleneck"], verdict["share"]) == (bottleneck, pytest.approx(share, abs=1e-3))
    assert verdict["share"] == summary["causes"][bottleneck]
    assert f"{share:.0%}" in verdict["headline"]
    assert [finding["kind"] for finding in summary["findings"]] == kinds
    assert verdict["advice"] and verdict["remedy"] == remedy
    assert bool(verdict["effect"]) == bool(remedy)
    assert verdict["confidence"] == ("low" if bottleneck == "unknown" else "medium")
    assert (summary["steps"]["count"], summary["steps"]["median_s"]) == (5, 0.1)


def test_a_sync_costs_the_lead_that_the_host_lost_and_is_placed(tmp_path):
    summary = summary_of(built(sync_bound), tmp_path)
    assert summary["trace"]["parts"]["sync"] == pytest.approx(1.8 / 5)
    assert summary["findings"][0]["saved_share"] == pytest.approx(1.8 / 5)
    assert summary["verdict"]["at"] == "train.py:12"


def test_an_operator_is_charged_its_own_time(tmp_path):
    rows = summary_of(built(operators), tmp_path)["trace"]["operators"]
    expected = {"aten::addmm": 0.7, "aten::linear": 0.1, "aten::copy_": 0.1, "aten::relu": 0.09}
    assert {row["name"]: row["share"] for row in rows} == expected


def test_streams_overlap_and_gpus_stand_apart(tmp_path):
    trace = Trace()
    trace.kernel(0, 30)
    trace.kernel(20, 20, stream=8)
    trace.collective(35, 60, "rccl_main_kernel(ncclDevComm*, unsigned long, ncclWork*)")
    trace.add("gpu_memset", "Memset (Device)", 70, 5, 0, 7)
    trace.kernel(90, 10)
    trace.kernel(0, 50, device=1)
    trace.add("gpu_user_annotation", "forward", 0, 200, 0, 7)
    trace.add("cuda_sync", "Stream Sync", 60, 30, 0, 7)
    summary = summary_of(trace, tmp_path)
    figures = [[*row.values()] for row in summary["gpu_time"]]
    assert figures == [
        [None, 0, 0.1, 0.05, 0.025, 0.02, 0.025, 0.005],
        [None, 1, 0.05, 0.05, 0, 0, 0, 0],
    ]
    costliest = summary["trace"]["kernels"][0]
    assert (costliest["name"], costliest["count"], costliest["total_s"]) == (GEMM, 4, 0.11)
    assert len(summary["processes"]) == 1


def test_steps_are_the_optimizers_where_none_are_marked(tmp_path):
    trace = built(input_bound, marked=False)
    summary = summary_of(trace, tmp_path)
    assert summary["steps"] is None and "schedule" in summary["steps_reason"]
    for now in range(0, 500, 100):
        trace.add("user_annotation", "Optimizer.step#SGD.step", now + 80, 5)
        trace.add("user_annotation", "Optimizer.step#Adam.step", now + 90, 10)
    steps = summary_of(trace, tmp_path)["steps"]
    assert (steps["unit"], steps["count"], steps["p95_s"]) == ("optimizer step", 5, 0.1)


def test_the_empty_step_at_the_profilers_end_is_not_counted(tmp_path):
    trace = built(gpu_bound)
    trace.step(500, 0.05)
    assert summary_of(trace, tmp_path)["steps"]["count"] == 5


def test_a_gpu_job_traced_on_the_host_alone_gets_no_verdict(tmp_path):
    trace = built(operators)
    trace.add("user_annotation", "nccl:all_reduce", 50, 0.1)
    verdict = summary_of(trace, tmp_path)["verdict"]
    assert verdict["bottleneck"] == "unknown" and "ProfilerActivity.CUDA" in verdict["advice"]


@pytest.mark.parametrize("job", [launch_bound, input_bound, operators])
def test_a_long_trace_in_stretches_adds_up_to_the_whole(tmp_path, monkeypatch, job):
    trace = built(job)
    whole = summary_of(trace, tmp_path)
    monkeypatch.setattr(events, "_STRETCH_EVENTS", len(trace.events) // 4)
    pieced = summary_of(trace, tmp_path)
    assert (pieced["gpu_time"], pieced["trace"]) == (whole["gpu_time"], whole["trace"])


def test_a_job_with_cuda_graphs_is_not_told_to_use_them(tmp_path):
    trace = built(launch_bound)
    trace.add("cuda_runtime", "cudaGraphLaunch", 1.5, 0.01)
    [finding] = summary_of(trace, tmp_path)["findings"]
    assert (finding["kind"], finding["remedy"]) == ("launch_bound", None)
