"""Reads what the hook writes in a run's folder, while it grows."""

import json
import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from mlprobe.trials.variant import Learning
from mlprobe.trials.window import Window

# What the hook can count. The first of these that a job has is its step.
_UNITS = ("marked step", "Keras batch", "optimizer step", "backward pass")
_PRINTED_LOSS = re.compile(
    r"(?i)\b(?:\w*loss|r?mse|mae|(?:square|squared|test|training) error)\b['\"]?[ :=]+"
    r"(-?(?:\d+\.\d+(?:e[-+]?\d+)?|nan\b|inf\b))"
)


class Step(NamedTuple):
    """Its end, and the totals until then."""

    time: float
    losses: int
    samples: int
    numbers: int


class Process:
    def __init__(self) -> None:
        self.steps: defaultdict[str, list[Step]] = defaultdict(list)
        self.said: defaultdict[str, list[Any]] = defaultdict(list)
        self.read_bytes = 0


class Events:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: defaultdict[Path, Process] = defaultdict(Process)

    def refresh(self) -> None:
        for path in self._folder.glob("events-*.jsonl"):
            process = self._processes[path]
            with path.open("rb") as file:
                file.seek(process.read_bytes)
                *lines, _ = file.read().split(b"\n")
            for line in lines:
                process.read_bytes += len(line) + 1
                events = json.loads(line)
                for unit, *step in events.pop("steps", ()):
                    process.steps[unit].append(Step(*step))
                for kind, values in events.items():
                    process.said[kind] += values

    def said(self, kind: str) -> list[Any]:
        return [value for process in self._processes.values() for value in process.said[kind]]

    @property
    def unit(self) -> str | None:
        return next((unit for unit in _UNITS if self.ranks(unit)), None)

    def ranks(self, unit: str) -> list[Process]:
        """The processes that make such steps, in the order of their ranks."""
        stepping = [process for process in self._processes.values() if process.steps[unit]]
        return sorted(stepping, key=lambda one: (one.said["rank"][0].zfill(9), one.steps[unit][0]))

    def ends(self, unit: str) -> list[float]:
        """Of the steps of the process that has made most."""
        most = max((rank.steps[unit] for rank in self.ranks(unit)), key=len, default=[])
        return [step.time for step in most]

    def learning(self, window: Window) -> Learning:
        ranks = [
            one for one in self.ranks(window.unit) if len(one.steps[window.unit]) >= window.last
        ]
        leader = ranks[0]
        counts = [0, *(step.losses for step in leader.steps[window.unit][: window.last])]
        losses = leader.said["losses"]
        lasts = [rank.steps[window.unit][window.last - 1] for rank in ranks]
        moved_share, moved_by = next(iter(leader.said["weights"]), (None, None))
        return Learning(
            [sum(losses[start:end]) for start, end in pairwise(counts)] if losses else [],
            [rank.said["rows"] for rank in ranks if rank.said["rows"]],
            next(iter(leader.said["augments"]), None),
            moved_share,
            moved_by,
            sum(step.samples for step in lasts) / window.last,
            sum(step.numbers for step in lasts) / window.last,
        )


def printed_losses(output: str) -> list[float]:
    """For a framework that the hook does not know. The last line may have been cut."""
    return [float(loss) for loss in _PRINTED_LOSS.findall(output.rpartition("\n")[0])]
