"""Traces as Kineto writes them, of made-up jobs whose answers are known. Times are in ms."""

import gzip
import itertools
import json

BASE_NS = 1_735_632_360 * 10**9
GEMM = "void cutlass::Kernel<cutlass_80_tensorop_bf16_s16816gemm_bf16_128x128_32x5_tn>(Params)"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


class Trace:
    def __init__(self, rank=None, world_size=None, ahead_ms=0, pid=None, **header):
        self.pid = pid or 1000 + (rank or 0)
        self.header = {"schemaVersion": 1, "baseTimeNanoseconds": BASE_NS, **header}
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank, "world_size": world_size}
        self.events, self._zero_ms = [], 4_000_000_000 + ahead_ms
        self._steps, self._correlations = itertools.count(), itertools.count(1)

    def add(self, category, name, start, length, pid=None, tid=None, **args):
        self.events.append(
            {
                "ph": "X",
                "cat": category,
                "name": name,
                "pid": self.pid if pid is None else pid,
                "tid": tid or self.pid,
                "ts": round((self._zero_ms + start) * 1000, 3),
                "dur": round(length * 1000, 3),
                "args": args,
            }
        )

    def step(self, start, length):
        self.add("user_annotation", f"ProfilerStep#{next(self._steps)}", start, length)

    def kernel(self, start, length, name=GEMM, launched=None, device=0, stream=7, **args):
        args |= {"device": device, "stream": stream, "correlation": next(self._correlations)}
        launched = start if launched is None else launched
        self.add("cpu_op", "aten::mm", launched, 0.02)
        self.add("cuda_runtime", "cudaLaunchKernel", launched, 0.01, **args)
        self.add("kernel", name, start, length, device, stream, **args)

    def collective(self, start, end, name=NCCL, group=None, operation="allreduce", **options):
        described = group and {
            "Collective name": operation,
            "In msg nelems": 1000,
            "Out msg nelems": 1000,
            "dtype": "BFloat16",
            "Group size": len(group),
            "Process Group Name": "1",
            "Process Group Ranks": str(group),
        }
        self.kernel(start, end - start, name, stream=20, **options, **described or {})

    def text(self, **options):
        return json.dumps({**self.header, "traceEvents": self.events}, **options)

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        content = self.text().encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        return path


def data_parallel(compute_ms, transfer_ms=10, steps=range(6), ahead_ms=None, **options):
    """`compute_ms` gives each rank's work in a step. They then all-reduce, and begin the next."""
    ranks = range(len(compute_ms(0)))
    world_size = options.pop("world_size", len(ranks))
    traces = [Trace(rank, world_size, ahead_ms[rank] if ahead_ms else 0) for rank in ranks]
    now = 0
    for step in range(steps.stop):
        end = now + max(compute_ms(step)) + transfer_ms
        for trace, own in zip(traces, compute_ms(step), strict=True) if step in steps else ():
            trace.step(now, end - now)
            trace.kernel(now, own)
            trace.collective(now + own, end, launched=now + 1, **options)
        now = end
    return traces


def folder_of(traces, folder, suffix=".json"):
    for number, trace in enumerate(traces):
        trace.write(folder / f"worker{number}.pt.trace{suffix}")
    return folder
