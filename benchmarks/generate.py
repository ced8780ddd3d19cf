"""Writes synthetic recordings of a ring allreduce job, of any size and length.

python benchmarks/generate.py DIR --nodes 64 --seconds 3600
"""

import argparse
import random
import time
from dataclasses import dataclass, field
from pathlib import Path

from mlprobe.recording.header import Header
from mlprobe.recording.schema import SUFFIX
from mlprobe.recording.writer import Writer

_RUNNING, _BLOCKED = 0, 1
_PID = 4000
_LINK_BYTES_PER_S = 125_000_000
_SEGMENT_BYTES = 1448
_LIBRARY = "/usr/lib/python3/site-packages"
# What each part of a step runs: the user's line, and the library function under it.
_CODE = {
    "input": ("batch = next(loader)", "torch.utils.data.dataloader", "__next__"),
    "compute": ("loss = model(batch)", "torch.nn.modules.module", "_call_impl"),
    "serialization": (
        "packed = pack(metrics)",
        "torch.distributed.distributed_c10d",
        "_object_to_tensor",
    ),
    "parameter_exchange": (
        "dist.all_reduce(gradients)",
        "torch.distributed.distributed_c10d",
        "all_reduce",
    ),
}
# The model whose modules and operators the stacks are seen in.
_BLOCKS = 24
_LAYERS = [
    ("norm", "LayerNorm", "layer_norm"),
    ("attention.qkv", "Linear", "linear"),
    ("attention", "Attention", "scaled_dot_product_attention"),
    ("mlp.0", "Linear", "linear"),
    ("mlp.1", "GELU", "gelu"),
    ("mlp.2", "Linear", "linear"),
]


@dataclass
class Job:
    nodes: int = 2
    workers: int = 1  # on each node
    # How long each part of a step takes, on average. The exchange waits on the wire.
    step_s: dict[str, float] = field(
        default_factory=lambda: {
            "input": 0.05,
            "compute": 0.25,
            "serialization": 0.1,
            "parameter_exchange": 0.6,
        }
    )
    started_at: float = field(default_factory=time.time)
    tick_hz: int = 10
    # Distinct stacks under the forward pass, each about twenty frames deep.
    model_stacks: int = 8
    # Modules and operators that each of those stacks is seen in, as the `inside` sensor tells.
    insides_per_stack: int = 0
    # Stacks reach the file this often, as py-spy's do.
    stack_window_s: int = 1
    host: str = "node"
    command: list[str] = field(default_factory=lambda: ["python", "train.py"])
    file: str = "/home/user/train.py"
    function: str = "train"


class SyntheticNode:
    """One node's agent. Its workers send to the next node and get from the last, in step."""

    def __init__(self, folder: Path, job: Job, rank: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{rank}-{job.started_at:.0f}{SUFFIX}"
        self.seconds = 0
        self._job = job
        self._random = random.Random(0)
        self._cpu_us = 0
        self._stack_rows: list[int] = []
        header = Header(
            node=f"{job.host}{rank}",
            started_at=job.started_at,
            command=job.command,
            job_id=f"{job.started_at}",
            cores=32,
            memory_bytes=256 * 10**9,
            kernel="6.8.0",
            addresses=[_address(rank)],
        )
        self._writer = writer = Writer(self.path, header)
        writer.add("waits", _RUNNING, "R", "", _BLOCKED, "S", "futex_wait_queue")
        for sensor in ("processes", "threads", "flows", "python_stacks"):
            writer.add("sensors", 0, sensor, "ok", "")
        own, after, before = (_address(n % job.nodes) for n in (rank, rank + 1, rank - 1))
        for n in range(job.workers):
            variables = {"RANK": str(rank * job.workers + n)}
            writer.add("processes", 0, n, -1, _PID + n, job.command, "/bin/python", variables)
            writer.add("usage", 0, n, 0, 0, 0, 0, 0)
            writer.add("threads", 0, n, n, _PID + n, "python")
            writer.add("flows", 0, 2 * n, 0, f"{own}:{40000 + n}", f"{after}:{29500 + n}")
            writer.add("flows", 0, 2 * n + 1, 0, f"{own}:{29500 + n}", f"{before}:{40000 + n}")
            writer.add("flow_holders", 0, 2 * n, [n], 0, 2 * n + 1, [n])
        self._frames: dict[tuple[str, str, str, int], int] = {}
        self._stacks: dict[tuple[int, int], int] = {}
        self._leaves = {part: self._write_stacks(part, line) for line, part in enumerate(_CODE, 20)}
        self._leaves["compute"] += self._write_insides(self._leaves["compute"])
        writer.flush(0)

    def _write_stacks(self, part: str, line: int) -> list[int]:
        source, module, function = _CODE[part]
        own = (self._job.function, self._job.file, "train", line)
        entry = (function, f"{_LIBRARY}/{module.replace('.', '/')}.py", module, 100)
        leaves = [self._stack([own, entry])]
        self._writer.add("sources", self._frames[own], source, [])
        choices = random.Random(0)
        for _ in range(self._job.model_stacks - 1 if part == "compute" else 0):
            layers = [
                (f"layer_{depth}", f"{_LIBRARY}/models/block.py", "models.block", place)
                for depth in range(choices.randint(10, 26))
                for place in [1 if depth < 6 else int(choices.expovariate(1.5))]
            ]
            leaves.append(self._stack([own, entry, *layers]))
        return leaves

    def _write_insides(self, leaves: list[int]) -> list[int]:
        """Each makes a stack of its own, which repeats another's frames."""
        if not self._job.insides_per_stack:
            return []
        add = self._writer.add
        insides = range(_BLOCKS * len(_LAYERS))
        for inside in insides:
            block, layer = divmod(inside, len(_LAYERS))
            name, module_class, operator = _LAYERS[layer]
            module = ("GPT", f"blocks.{block}.{name}", module_class)
            tensors = ([[8, 512, 1024]], ["float32"], [])
            given = ([8, 512, 1024], "float32")
            add("insides", inside, *module, operator, 0, *tensors, "cpu", "off", 1, 1, *given)
        ends = list(self._stacks)
        choices = random.Random(0)
        stacks: list[int] = []
        for leaf in leaves:
            for inside in choices.sample(insides, self._job.insides_per_stack):
                stacks.append(len(ends) + len(stacks))
                add("stacks", stacks[-1], *ends[leaf])
                add("stack_insides", stacks[-1], inside)
        return stacks

    def _stack(self, frames: list[tuple[str, str, str, int]]) -> int:
        stack = -1
        for frame in frames:
            if frame not in self._frames:
                self._writer.add(
                    "frames", self._frames.setdefault(frame, len(self._frames)), *frame
                )
            if (key := (stack, self._frames[frame])) not in self._stacks:
                self._writer.add("stacks", self._stacks.setdefault(key, len(self._stacks)), *key)
            stack = self._stacks[key]
        return stack

    def advance(self, seconds: int) -> None:
        job, add = self._job, self._writer.add
        span_us = 1_000_000 // job.tick_hz
        moved = _LINK_BYTES_PER_S // job.tick_hz
        segments = moved // _SEGMENT_BYTES
        link = (10**6, _SEGMENT_BYTES, 400, 100, 0, 0, 0, 0)
        sending = (moved, 0, segments, 0, 0, span_us, 0, 10**5, 0, 40, *link)
        receiving = (0, moved, 0, segments, 0, 0, 0, 0, 0, 0, *link)
        for _ in range(seconds):
            # Ticks are jittered, so each finds the step at a random point.
            parts = self._random.choices(list(job.step_s), list(job.step_s.values()), k=job.tick_hz)
            for tick, part in enumerate(parts, 1):
                t_us = self.seconds * 1_000_000 + tick * span_us
                run_us = 0 if part == "parameter_exchange" else span_us
                self._cpu_us += run_us
                add("ticks", t_us)
                for n in range(job.workers):
                    wait = _RUNNING if run_us else _BLOCKED
                    add("thread_samples", t_us, n, span_us, run_us, 0, wait)
                    stack = self._random.choice(self._leaves[part])
                    self._stack_rows += (t_us - span_us, n, span_us, stack)
                    if not run_us:
                        add("flow_samples", t_us, 2 * n, *sending)
                        add("flow_samples", t_us, 2 * n + 1, *receiving)
            self.seconds += 1
            for n in range(job.workers):
                add("usage", t_us, n, self._cpu_us, 0, 2**30, 0, 0)
            add("host", t_us, self._cpu_us * job.workers, 10**11, 0, 0)
            if self.seconds % job.stack_window_s == 0:
                self._hand_over_stacks()
            self._writer.flush(t_us)

    def sleep(self, seconds: int) -> None:
        """The first worker waits for its input, and nothing moves."""
        start_us, span_us = self.seconds * 1_000_000, 1_000_000 // self._job.tick_hz
        self.seconds += seconds
        self._writer.add("ticks", *range(start_us + span_us, self.seconds * 1_000_000 + 1, span_us))
        self._writer.add("thread_samples", start_us + span_us, 0, span_us, 0, 0, _BLOCKED)
        self._stack_rows += (start_us, 0, seconds * 1_000_000, self._leaves["input"][0])

    def _hand_over_stacks(self) -> None:
        self._writer.add("stack_samples", *self._stack_rows)
        self._stack_rows = []

    def close(self, exit_code: int = 0) -> None:
        self._hand_over_stacks()
        self._writer.add("outcome", self.seconds * 1_000_000, exit_code)
        self._writer.close(self.seconds * 1_000_000)


def _address(rank: int) -> str:
    return f"10.0.{rank // 250}.{rank % 250 + 1}"


def generate(folder: Path, job: Job, seconds: int, exit_code: int = 0) -> Path:
    first = SyntheticNode(folder, job, 0)
    preamble = first.path.stat().st_size
    first.advance(seconds)
    first.close(exit_code)
    # Nodes that move in step differ only in what they say before their first tick.
    samples = first.path.read_bytes()[preamble:]
    for rank in range(1, job.nodes):
        node = SyntheticNode(folder, job, rank)
        preamble = node.path.read_bytes()
        node.close()
        node.path.write_bytes(preamble + samples)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--nodes", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=3600)
    parser.add_argument("--workers", type=int, default=1, help="on each node")
    args = parser.parse_args()
    job = Job(args.nodes, args.workers, model_stacks=1000, insides_per_stack=4, stack_window_s=30)
    generate(args.folder, job, args.seconds)
