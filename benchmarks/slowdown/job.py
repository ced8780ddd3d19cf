"""A small transformer with a thread on every core. It stops and continues its own profiler.

Usage: job.py TOOL SECONDS. It writes turns.json, with a row for each pair of turns: the time by
the profiler's clock, and the seconds that some steps took with the profiler and without it.
"""

import contextlib
import json
import mmap
import os
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

TOOL, SECONDS = sys.argv[1], float(sys.argv[2])
STEPS_IN_A_TURN = 4

torch.set_num_threads(len(os.sched_getaffinity(0)))
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(8, 48, 64)

traced_step = contextlib.nullcontext
if TOOL == "TraceML":  # it works from inside the script
    import traceml_ai as traceml

    traceml.init(mode="auto")

    def traced_step():
        return traceml.trace_step(model)


def train(steps, around_step):
    for _ in range(steps):
        with around_step():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()


def timed_turn(around_step):
    start = time.perf_counter()
    train(STEPS_IN_A_TURN, around_step)
    return time.perf_counter() - start


def send(number, pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


train(20, traced_step)
root = psutil.Process(int(os.environ["ROOT_PID"]))
profiler = {one.pid for one in (root, *root.children(recursive=True))} - {os.getpid()}
# These only wait for the job to end, and would be woken each time that a child of theirs stops.
waiting = set() if TOOL == "py-spy" else {root.pid} & profiler
send(signal.SIGSTOP, waiting)
profiler -= waiting
# Being continued wakes a process for a moment. So that both kinds of turn pay for that, this one
# is continued whenever the profiler is stopped.
counterweight = subprocess.Popen(["sleep", "1d"])

with open(os.environ["STOPPED_NS"], "r+b") as file:
    stopped = mmap.mmap(file.fileno(), 8)
began_ns, stopped_ns, turns = int(root.create_time() * 1e9), 0, []
while (clock_s := (time.time_ns() - began_ns - stopped_ns) / 1e9) < SECONDS:
    with_s = timed_turn(traced_step)
    send(signal.SIGSTOP, profiler)
    send(signal.SIGCONT, [counterweight.pid])
    stop_ns = time.monotonic_ns()
    turns.append((clock_s, with_s, timed_turn(contextlib.nullcontext)))
    stopped_ns += time.monotonic_ns() - stop_ns
    stopped[:] = struct.pack("q", stopped_ns)
    send(signal.SIGSTOP, [counterweight.pid])
    send(signal.SIGCONT, profiler)
Path("turns.json").write_text(json.dumps(turns))
counterweight.kill()
send(signal.SIGCONT, waiting)
