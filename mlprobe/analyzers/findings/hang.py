"""A hang, with each process's last stack."""

from collections.abc import Iterator

import numpy as np

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import Finding
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.summary import LastStack
from mlprobe.analyzers.vocabulary import TEAM


def hang(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run, hung = evidence.run, np.flatnonzero(evidence.attribution.hung)
    if not len(hung):
        return
    team = (process for process in run.having(*TEAM) if process.alive[hung[-1]])
    stacks = [_last_stack(process, run.grid.time_s(hung[-1])) for process in team]
    seconds = len(hung) * run.grid.step_s
    places = "; ".join(f"pid {last.pid} on {last.node} at {last.at}" for last in stacks[:4])
    yield Finding(
        unclaimed.where(lambda cost: cost.via is Via.HANG),
        f"Nothing moved for {seconds:.0f} s while processes waited: {places}.",
        [evidence.advise("compare_stacks")],
        # It matters however short it is beside a week of training.
        fatal=True,
        warns=True,
        stacks=stacks,
    )


def _last_stack(process: Process, time_s: float) -> LastStack:
    if not (stack := process.code.stacks_at([time_s])[0]):
        return LastStack(process.node, process.pid, "an unseen place", [])
    frames = [f"{frame.file}:{frame.line} {frame.function}" for frame in stack.frames]
    return LastStack(process.node, process.pid, (stack.site or stack.frames)[-1].place, frames)
