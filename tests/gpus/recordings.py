"""Generated recordings of ranks on GPUs. They always run, since a thread spins while it waits."""

import random
from dataclasses import dataclass, field

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.recording.header import Header
from mlprobe.recording.schema import TABLES
from mlprobe.recording.writer import Writer
from tests.corpus.story import faults_of

GB = 10**9
SECONDS, TICK_HZ = 12, 20
PID = 4000
# Each line of the user's loop, with the library's frame beneath it.
LINES = {
    "input": ("batch = next(loader)", "torch.utils.data.dataloader.__next__"),
    "copy": ("batch = batch.to(device)", None),
    "forward": ("loss = model(batch)", "torch.nn.modules.module._call_impl"),
    "backward": ("loss.backward()", "torch.autograd.backward"),
    "item": ("total += loss.item()", None),
    "fetch": ("outputs.append(logits.cpu())", None),
    "python": ("score = slow_metric(rows)", None),
    "barrier": ("dist.barrier()", "torch.distributed.distributed_c10d.barrier"),
    "jax": ("print(loss)", "jax._src.array._value"),
}


def place(part):
    return f"train.py:{20 + list(LINES).index(part)}"


@dataclass
class Gpu:
    busy: int
    users: dict[int, int] = field(default_factory=dict)  # each pid's utilisation, or -1
    staying: tuple[int, ...] = ()  # the pids that are still there when the job has ended
    counters: dict[str, int] = field(default_factory=dict)
    power_limit_mw: int = 700_000


@dataclass
class Rank:
    shares: dict[str, float]  # of its time, by line
    visible: list[int] | None = None
    variables: dict[str, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ("cuda",)


def analyzed(folder, ranks, gpus, on_host=False):
    """One node. Every rank holds every GPU, and rank N has the pid `PID + N`."""
    folder.mkdir(exist_ok=True)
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
    add, stacks, span_us = writer.add, _write_stacks(writer), 10**6 // TICK_HZ
    add("waits", 0, "R", "")
    for sensor in ("processes", "threads", "flows", "python_stacks", "gpu"):
        add("sensors", 0, sensor, "ok", "")
    for n, rank in enumerate(ranks):
        variables = {"RANK": str(n), "WORLD_SIZE": str(len(ranks))} | rank.variables
        add("processes", 0, n, -1, PID + n, header.command, "/bin/python", variables)
        add("threads", 0, n, n, PID + n, "python")
        add("settings", 0, n, 0, "DataLoader", "loader", "iterable", "false", "", 0)
        add("holdings", 0, n, 32, list(rank.libraries), list(range(len(gpus))), [], 0, 0, [], 0, 0)
        if rank.visible is not None:
            add("gpu_visible", 0, n, rank.visible)
        # Each second has the exact shares, in an order of its own.
        order, parts = random.Random(n), []
        second = [
            part for part, share in rank.shares.items() for _ in range(round(share * TICK_HZ))
        ]
        for _ in range(SECONDS):
            parts += order.sample(second, TICK_HZ)
        for tick, part in enumerate(parts):
            add("thread_samples", (tick + 1) * span_us, n, span_us, span_us, 0, 0)
            add("stack_samples", tick * span_us, n, span_us, stacks[part])
    end_us = SECONDS * 10**6
    add("ticks", *range(span_us, end_us + 1, span_us))
    for t_us in range(0, end_us, 10**6):
        for n in range(len(ranks)):
            add("usage", t_us, n, t_us, 0, GB, 0, 0)
        for n, gpu in enumerate(gpus):
            _write_reading(add, t_us, n, gpu, on_host)
    for n in range(len(ranks)):
        add("exits", end_us, n)
    for n, gpu in enumerate(gpus):
        add("gpu_devices", 0, n, n, 80 * GB, gpu.power_limit_mw, 700_000, 2000)
        for pid in gpu.staying:
            add("gpu_users", end_us + 1000, n, pid, int(on_host), 1, GB, gpu.users[pid])
    add("outcome", end_us, 0)
    writer.close(end_us + 1000)
    analysis = analyze_paths([folder])
    assert faults_of(analysis.summary.as_dict()) == []
    return analysis


def _write_reading(add, t_us, n, gpu, on_host):
    add("gpus", t_us, n, "H100", gpu.busy, 10 * GB)
    for pid, busy in gpu.users.items():
        add("gpu_users", t_us, n, pid, int(on_host), 1, GB, busy)
    if gpu.busy or gpu.users:
        columns = TABLES["gpu_counters"].split()[2:]
        add("gpu_counters", t_us, n, *(gpu.counters.get(column, -1) for column in columns))


def _write_stacks(writer):
    leaves = {}
    for n, (part, (source, beneath)) in enumerate(LINES.items()):
        module, _, function = (beneath or "unused.unused").rpartition(".")
        file = f"/usr/lib/python3/site-packages/{module.replace('.', '/')}.py"
        writer.add("frames", 2 * n, "train", "/home/user/train.py", "train", 20 + n)
        writer.add("frames", 2 * n + 1, function, file, module, 100)
        writer.add("sources", 2 * n, source, [])
        writer.add("stacks", 2 * n, -1, 2 * n, 2 * n + 1, 2 * n, 2 * n + 1)
        leaves[part] = 2 * n + bool(beneath)
    return leaves
