"""Times when training stood still. Ticks find them, since a long run's bins are far too wide."""

import numpy as np

from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.model import Pause, Process
from mlprobe.analyzers.summary import Stall
from mlprobe.analyzers.vocabulary import EXCHANGES

_SHORTEST_STALL_S = 2.0
# Pauses of about one length that fill more of training than this are how the job runs.
_USUAL_SHARE = 0.25
_MOST_STALLS = 20


def find_stalls(run: Run) -> list[Stall]:
    """The longest unusual pauses that half the workers shared."""
    workers = [process for process in run.ranks if process in run.counted]
    unusual = [(pause, worker) for worker in workers for pause in _unusual(worker, run)]
    groups: list[list[tuple[Pause, Process]]] = []
    for pause, worker in sorted(unusual, key=lambda found: found[0].start_s):
        if not groups or pause.start_s >= groups[-1][0][0].end_s:
            groups.append([])
        groups[-1].append((pause, worker))
    stalls = [_stall(*min(group, key=_waits)) for group in groups if 2 * len(group) >= len(workers)]
    return sorted(stalls, key=lambda stall: -stall.duration_s)[:_MOST_STALLS]


def _unusual(worker: Process, run: Run) -> list[Pause]:
    start_s = max(run.window.start_s, run.grid.time_s(run.behaviours[worker].ready))
    pauses = [p for p in worker.code.pauses if start_s <= p.start_s < run.window.end_s]
    lengths_s = np.array([pause.end_s - pause.start_s for pause in pauses])
    usual_s = _USUAL_SHARE * (run.window.end_s - start_s)
    longest = np.argsort(-lengths_s)[:_MOST_STALLS]
    return [
        pauses[index]
        for index, length_s in zip(longest, lengths_s[longest], strict=True)
        if length_s >= _SHORTEST_STALL_S and lengths_s[lengths_s >= length_s / 3].sum() <= usual_s
    ]


def _waits(found: tuple[Pause, Process]) -> tuple[bool, bool]:
    """A worker that was not in an exchange is the one that the others were waiting for."""
    if not (stack := found[0].stack):
        return True, True
    return stack.label.activity in EXCHANGES, stack.label.kind is FrameKind.MAY_EXCHANGE


def _stall(pause: Pause, worker: Process) -> Stall:
    at = (pause.stack.site or pause.stack.frames)[-1].place if pause.stack else None
    length_s = round(pause.end_s - pause.start_s, 3)
    return Stall(round(pause.start_s, 3), length_s, worker.node, worker.pid, at)
