"""Generated recordings of ranks on GPUs. They always run, since a thread spins while it waits."""

import random
from dataclasses import dataclass, field

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.recording.header import Header
from mlprobe.recording.schema import MIG_STRIDE, TABLES
from mlprobe.recording.writer import Writer
from tests.corpus.story import faults_of

GB = 10**9
SECONDS, TICK_HZ = 12, 20
SPAN_US = 10**6 // TICK_HZ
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
    "scaler": ("scaler.step(optimizer)", "torch.amp.grad_scaler._maybe_opt_step"),
    "trainer": ("trainer.train()", "transformers.trainer._inner_training_loop"),
    "library": ("meter.update(loss)", "somelibrary.meters.update"),
    "stage": ("schedule.step(batch)", "torch.distributed.pipelining.schedules.step"),
}
# The libraries' own lines that wait for the GPU.
LINES_BENEATH = {
    "scaler": 'if not sum(v.item() for v in optimizer_state["found_inf_per_device"].values()):',
    "trainer": "and (torch.isnan(tr_loss_step) or torch.isinf(tr_loss_step))",
    "library": "self.total += value.item()",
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
    memory_bytes: int = 10 * GB  # of 80
    is_mig: bool = False


@dataclass
class Rank:
    shares: dict[str, float]  # of its time, by line
    visible: list[int] | None = None
    variables: dict[str, str] = field(default_factory=dict)  # an empty one is left out
    libraries: tuple[str, ...] = ("cuda",)
    flags: tuple[str, ...] = ()
    has_ddp: bool = False


@dataclass
class Network:
    """Every node is the same. As in NCCL's ring, only its last rank sends over TCP, and only its
    first receives."""

    nodes: int = 1
    tcp: float = 0  # the part of each second for which the link is full
    port: float | None = None  # the part of a 100 Gbit/s RDMA port that is used


def analyzed(folder, ranks, gpus, on_host=False, network=None):
    """Every rank holds every GPU of its node, and its rank N has the pid `PID + N`."""
    folder.mkdir(exist_ok=True)
    network = network or Network()
    for node in range(network.nodes):
        _write_node(folder, node, ranks, gpus, on_host, network)
    analysis = analyze_paths([folder])
    faults = faults_of(analysis.summary.as_dict())
    assert faults == [], faults
    return analysis


def _write_node(folder, node, ranks, gpus, on_host, network):
    header = Header(
        node=f"node{node}",
        started_at=1.7e9,
        command=["python", "train.py"],
        job_id="1",
        cores=32,
        memory_bytes=256 * GB,
        kernel="6.8.0",
        addresses=[_address(node, network)],
    )
    writer = Writer(folder / f"{node}.mlprobe", header)
    add, stacks = writer.add, _write_stacks(writer)
    add("waits", 0, "R", "")
    for sensor in ("processes", "threads", "flows", "python_stacks", "gpu"):
        add("sensors", 0, sensor, "ok", "")
    for n, rank in enumerate(ranks):
        variables = {
            "RANK": str(node * len(ranks) + n),
            "WORLD_SIZE": str(network.nodes * len(ranks)),
        }
        variables = {name: value for name, value in (variables | rank.variables).items() if value}
        add(
            "processes", 0, n, -1, PID + n, [*header.command, *rank.flags], "/bin/python", variables
        )
        add("threads", 0, n, n, PID + n, "python")
        add("settings", 0, n, 0, "DataLoader", "loader", "iterable", "false", "", 0)
        if rank.has_ddp:
            add("settings", 0, n, 1, "DistributedDataParallel", "", "static_graph", "false", "", 0)
        libraries = [*rank.libraries] if network.port is None else [*rank.libraries, "rdma"]
        add("holdings", 0, n, 32, libraries, list(range(len(gpus))), [], 0, 0, [], 0, 0)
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
            add("thread_samples", (tick + 1) * SPAN_US, n, SPAN_US, SPAN_US, 0, 0)
            add("stack_samples", tick * SPAN_US, n, SPAN_US, stacks[part])
    end_us = SECONDS * 10**6
    add("ticks", *range(SPAN_US, end_us + 1, SPAN_US))
    for t_us in range(0, end_us, 10**6):
        for n in range(len(ranks)):
            add("usage", t_us, n, t_us, 0, GB, 0, 0)
        for n, gpu in enumerate(gpus):
            _write_reading(add, t_us, n, gpu, on_host)
    if network.tcp:
        _write_ring(add, node, len(ranks), network)
    if network.port is not None:
        for t_us in range(0, end_us + 1, 10**6):
            moved = int(t_us * 12_500 * network.port)
            add("rdma", t_us, "mlx5_0:1", 100_000, moved, moved)
    for n in range(len(ranks)):
        add("exits", end_us, n)
    for n, gpu in enumerate(gpus):
        add("gpu_devices", 0, n, n, 80 * GB, gpu.power_limit_mw, 700_000, 2000)
        for pid in gpu.staying:
            add("gpu_users", end_us + 1000, n, pid, int(on_host), 1, GB, gpu.users[pid])
    add("outcome", end_us, 0)
    writer.close(end_us + 1000)


def _address(node, network):
    return f"10.0.0.{node % network.nodes + 1}"


def _write_ring(add, node, ranks, network):
    before, here, after = (_address(node + step, network) for step in (-1, 0, 1))
    add("flows", 0, 0, 0, f"{here}:40000", f"{after}:29500")
    add("flows", 0, 1, 0, f"{here}:29500", f"{before}:40000")
    add("flow_holders", 0, 0, [ranks - 1], 0, 1, [0])
    # NCCL's proxy thread spins. Unless NCCL_SET_THREAD_NAME is set, it has its process's name.
    add("threads", 0, ranks, ranks - 1, PID + 100, "python")
    moved = 1_170_000_000 // TICK_HZ
    segments, path = moved // 1448, (10**6, 1448, 400, 100, 0, 0, 0, 0)
    for tick in range(SECONDS * TICK_HZ):
        t_us = (tick + 1) * SPAN_US
        add("thread_samples", t_us, ranks, SPAN_US, SPAN_US, 0, 0)
        if tick % TICK_HZ < network.tcp * TICK_HZ:
            add("flow_samples", t_us, 0, moved, 0, segments, 0, 0, SPAN_US, 0, 10**5, 0, 40, *path)
            add("flow_samples", t_us, 1, 0, moved, 0, segments, 0, 0, 0, 0, 0, 0, *path)


def _write_reading(add, t_us, n, gpu, on_host):
    number = n + MIG_STRIDE if gpu.is_mig else n
    add("gpus", t_us, number, "H100", gpu.busy, gpu.memory_bytes)
    for pid, busy in gpu.users.items():
        add("gpu_users", t_us, number, pid, int(on_host), 1, GB, busy)
    if gpu.busy or gpu.users:
        columns = TABLES["gpu_counters"].split()[2:]
        add("gpu_counters", t_us, number, *(gpu.counters.get(column, -1) for column in columns))


def _write_stacks(writer):
    leaves = {}
    for n, (part, (source, beneath)) in enumerate(LINES.items()):
        module, _, function = (beneath or "unused.unused").rpartition(".")
        file = f"/usr/lib/python3/site-packages/{module.replace('.', '/')}.py"
        writer.add("frames", 2 * n, "train", "/home/user/train.py", "train", 20 + n)
        writer.add("frames", 2 * n + 1, function, file, module, 100)
        writer.add("sources", 2 * n, source, [])
        if part in LINES_BENEATH:
            writer.add("sources", 2 * n + 1, LINES_BENEATH[part], [])
        writer.add("stacks", 2 * n, -1, 2 * n, 2 * n + 1, 2 * n, 2 * n + 1)
        leaves[part] = 2 * n + bool(beneath)
    return leaves
