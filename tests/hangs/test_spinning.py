"""Generated ranks on GPUs, whose threads and kernels spin while they wait."""

import random

import pytest

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.recording.header import Header
from mlprobe.recording.schema import TABLES
from mlprobe.recording.writer import Writer
from mlprobe.views.exports import prometheus

RANKS, HZ, GB = 4, 5, 10**9
# Each line of the user's, with the library's function beneath it.
LINES = {
    "forward": ("loss = model(batch)", "torch.nn.modules.module._call_impl"),
    "backward": ("loss.backward()", "torch.autograd.backward"),
    "item": ("total += loss.item()", None),
    "barrier": ("dist.barrier()", "torch.distributed.distributed_c10d.barrier"),
    "sleep": ("time.sleep(3600)", None),
    "save": ("torch.save(state, path)", "torch.serialization.save"),
    "compile": ("loss = compiled(batch)", "torch._dynamo.convert_frame._compile"),
    "metric": ("score = fit_probe(rows)", None),
}
TRAINING = ["forward", "backward", *["item"] * 3]


def summary_of(folder, last, sm_percent=-1, trains_s=10, stands_s=30, exit_code=1):
    """The ranks train, and then each stays on its line in `last`."""
    header = Header(
        node="node0",
        started_at=1.7e9,
        command=["python", "train.py"],
        job_id=None,
        cores=32,
        memory_bytes=256 * GB,
        kernel="6.8.0",
        addresses=[],
    )
    writer = Writer(folder / "0.mlprobe", header)
    add, stacks, span_us = writer.add, _write_stacks(writer), 10**6 // HZ
    end_us = (trains_s + stands_s) * 10**6
    add("waits", 0, "R", "", 1, "S", "hrtimer_nanosleep")
    for sensor in ("processes", "threads", "flows", "python_stacks", "gpu"):
        add("sensors", 0, sensor, "ok", "")
    for rank, line in enumerate(last):
        variables = {"RANK": str(rank), "WORLD_SIZE": str(RANKS), "LOCAL_RANK": str(rank)}
        add("processes", 0, rank, -1, 4000 + rank, header.command, "/bin/python", variables)
        add("threads", 0, rank, rank, 4000 + rank, "python")
        add("holdings", 0, rank, 32, ["cuda", "nccl"], [*range(RANKS)], [], 0, 0, [], 0, 0)
        add("gpu_devices", 0, rank, rank, 80 * GB, 700_000, 700_000, 2000)
        parts = random.Random(rank).choices(TRAINING, k=trains_s * HZ) + [line] * stands_s * HZ
        for tick, part in enumerate(parts):
            t_us, sleeps = tick * span_us, part == "sleep"
            run_us = 0 if sleeps else span_us
            add("thread_samples", t_us + span_us, rank, span_us, run_us, 0, int(sleeps))
            add("stack_samples", t_us, rank, span_us, stacks[part])
            if tick % HZ == 0:
                busy = 100 if part in (*TRAINING, "barrier") else 0
                sms = 80 if sm_percent >= 0 and tick < trains_s * HZ else sm_percent
                columns = TABLES["gpu_counters"].split()[2:]
                add("usage", t_us, rank, t_us, 0, GB, 0, 0)
                add("gpus", t_us, rank, "H100", busy, GB)
                add("gpu_users", t_us, rank, 4000 + rank, 1, 1, GB, busy)
                counters = (sms if column == "sm_percent" else -1 for column in columns)
                add("gpu_counters", t_us, rank, *counters)
        add("exits", end_us, rank)
    add("ticks", *range(span_us, end_us + 1, span_us))
    add("outcome", end_us, exit_code)
    writer.close(end_us + 1000)
    return analyze_paths([folder]).summary


def _write_stacks(writer):
    leaves = {}
    for n, (part, (source, beneath)) in enumerate(LINES.items()):
        module, _, function = (beneath or "unused.unused").rpartition(".")
        file = f"/usr/lib/python3/site-packages/{module.replace('.', '/')}.py"
        writer.add("frames", 2 * n, "train", "/home/user/train.py", "train", 20 + n)
        writer.add("frames", 2 * n + 1, function, file, module, 100)
        writer.add("sources", 2 * n, source, ["time.sleep"] if part == "sleep" else [])
        writer.add("stacks", 2 * n, -1, 2 * n, 2 * n + 1, 2 * n, 2 * n + 1)
        leaves[part] = 2 * n + bool(beneath)
    return leaves


def hung_gauge(summary):
    return [sample.value for sample in prometheus.of_summary(summary) if sample.metric == "hung"]


@pytest.mark.parametrize(
    ("last", "options", "remedy", "ranks"),
    [
        (["item"] * 4, {"sm_percent": 12}, "compare_stacks", []),
        (["item"] * 4, {"sm_percent": 12, "trains_s": 0, "exit_code": 0}, "compare_stacks", []),
        (["barrier"] * 4, {"trains_s": 0, "exit_code": 0}, "compare_stacks", []),
        (["item", "item", "item", "sleep"], {}, "join_collective", [3]),
    ],
)
def test_a_hang_is_one_whatever_spins(tmp_path, last, options, remedy, ranks):
    summary = summary_of(tmp_path, last, **options)
    assert (summary.verdict.bottleneck, summary.verdict.remedy) == ("unknown", remedy)
    assert [(found.kind, found.ranks) for found in summary.findings] == [("hang", ranks)]
    assert hung_gauge(summary) == [1]


@pytest.mark.parametrize(
    ("last", "options"),
    [
        (["save", "barrier", "barrier", "barrier"], {}),
        (["compile", "barrier", "barrier", "barrier"], {}),
        # With no steps to go by, one long call may be work.
        (["metric", "barrier", "barrier", "barrier"], {}),
        (["item"] * 4, {"sm_percent": 80}),
        (["item"] * 4, {}),
        (["barrier"] * 4, {"stands_s": 12}),
    ],
)
def test_long_work_and_a_short_wait_are_no_hang(tmp_path, last, options):
    summary = summary_of(tmp_path, last, **options)
    assert "hang" not in [found.kind for found in summary.findings]
    assert hung_gauge(summary) == [0]
