"""A hang, with each process's last stack."""

import numpy as np

from mlprobe.analyzers.findings.finding import Evidence, Finding
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.summary import LastStack
from mlprobe.analyzers.vocabulary import TEAM


def hang(evidence: Evidence) -> Finding | None:
    run, hung = evidence.run, np.flatnonzero(evidence.attribution.hung)
    if not len(hung):
        return None
    team = (process for process in run.having(*TEAM) if process.alive[hung[-1]])
    stacks = [_last_stack(process, run.grid.time_s(hung[-1])) for process in team]
    seconds = len(hung) * run.grid.step_s
    places = "; ".join(f"pid {last.pid} on {last.node} at {last.at}" for last in stacks[:4])
    return Finding(
        seconds / run.window.length_s,
        f"Nothing moved for {seconds:.0f} s while processes waited: {places}.",
        "Compare the last stacks: every rank must reach the same calls in the same order.",
        stacks=stacks,
    )


def _last_stack(process: Process, time_s: float) -> LastStack:
    if not (stack := process.code.stack_at(time_s)):
        return LastStack(process.node, process.pid, "an unseen place", [])
    frames = [f"{frame.file}:{frame.line} {frame.function}" for frame in stack.frames]
    return LastStack(process.node, process.pid, (stack.site or stack.frames)[-1].place, frames)
