"""A hang, with each process's last stack."""

from typing import Any

import numpy as np

from mlprobe.analyzers.findings.finding import Evidence, Finding
from mlprobe.analyzers.model import Process


def hang(evidence: Evidence) -> Finding | None:
    run = evidence.run
    if not run.hung.any():
        return None
    last = int(np.flatnonzero(run.hung)[-1])
    stacks = [
        _last_stack(process, run.grid.time_s(last))
        for process in run.processes
        if process.role in ("worker", "server", "driver") and process.alive[last]
    ]
    seconds = float(run.hung.sum() * run.grid.step_s)
    places = "; ".join(f"pid {s['pid']} on {s['node']} at {s['at']}" for s in stacks[:4])
    return Finding(
        seconds / run.training_s,
        f"Nothing moved for {seconds:.0f} s while processes waited: {places}.",
        "Compare the last stacks: every rank must reach the same calls in the same order.",
        details={"stacks": stacks},
    )


def _last_stack(process: Process, time_s: float) -> dict[str, Any]:
    before = process.samples[process.samples.start_s <= time_s]
    frames = (
        process.stacks[before["stack"].iloc[int(before.start_s.argmax())]].frames
        if len(before)
        else ()
    )
    places = [
        f"{f.file.rpartition('/')[2]}:{f.line}" for f in [f for f in frames if f.users] or frames
    ]
    return {
        "node": process.node,
        "pid": process.pid,
        "at": places[-1] if places else "an unseen place",
        "stack": [f"{frame.file}:{frame.line} {frame.function}" for frame in frames],
    }
