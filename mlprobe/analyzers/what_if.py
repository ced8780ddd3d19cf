"""What each change would buy, with a range."""

import math
from collections.abc import Callable
from typing import Any

from mlprobe.analyzers import gpus
from mlprobe.analyzers.critical_path import Path, path_of
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.prediction import Change, new_length
from mlprobe.analyzers.run import Run
from mlprobe.analyzers.spark.replay import Replay
from mlprobe.analyzers.stragglers import Straggling
from mlprobe.analyzers.waits import Cause

CHANGES = {
    Change("bandwidth", 0.5): "Half the bandwidth",
    Change("bandwidth", 2): "Twice the bandwidth",
    Change("bandwidth", 4): "4× the bandwidth",
    Change("bandwidth", None): "Unlimited bandwidth",
    Change("latency", 2): "Half the latency",
    Change("cpu", 2): "CPUs twice as fast",
    Change("serialization", None): "No serialization",
    Change("input", None): "No wait for input",
    Change("straggler", None): "No straggler",
}
NO_VERDICT = "There is no verdict to build on."
# A range allows for the difference between two runs of one job, and for the model's own error,
# which grows with the size of the change. Both are set by benchmarks/accuracy.
_RERUN_ERROR, _MODEL_ERROR = 0.12, 0.12
# Past this share of time with no known cause, no range would be narrow enough to use.
_MOST_UNKNOWN = 0.3
_MOST_INFERRED = 0.2


class WhatIfs:
    """Training time after each change, as a multiple of the recorded time."""

    def __init__(self, run: Run, stretches: list[slice], straggling: Straggling | None) -> None:
        self._run = run
        self._straggling = straggling
        self.whole = path_of(run, run.window.bins)
        self._paths = [(path_of(run, bins), bins.stop - bins.start) for bins in stretches]
        slots = sum(process.slots for process in run.counted)
        self._replay = (
            Replay(run.tasks, slots, run.grid) if len(run.tasks) and run.counted else None
        )

    def length(self, change: Change) -> float:
        if change.name == "straggler":
            return self._without_straggler()
        total = sum(bins for _, bins in self._paths)
        modelled = float(
            ratio(sum(new_length(path, change) * bins for path, bins in self._paths), total)
        )
        return self._replayed(change, modelled) if self._replay else modelled

    def rows(self, has_verdict: bool) -> list[dict[str, Any]]:
        run = self._run
        return [
            row(change, run.grid.wall_s, run.training_s, reason)
            if (reason := self._withheld(change) if has_verdict else NO_VERDICT)
            else row(change, run.grid.wall_s, run.training_s, self._estimate(change))
            for change in CHANGES
        ]

    def _estimate(self, change: Change) -> tuple[float, float]:
        length = self.length(change)
        gain = abs(1 - length)
        cost = min(gain / abs(1 - change.left), 1)
        sampling = abs(1 - change.left) * math.sqrt(cost * (1 - cost) / max(self.whole.ticks, 1))
        return length, range_of(length, math.hypot(sampling, self.whole.unknown / 2))

    def _without_straggler(self) -> float:
        if self._replay:
            return self._replay.without_skew()
        return max(1 - self._straggling.waiting, self.whole.wire) if self._straggling else 1.0

    def _replayed(self, change: Change, modelled: float) -> float:
        """Tasks change by what they were made of, and gaps by what the driver did in them."""
        assert self._replay
        wanted: Callable[[Cause], bool] = {
            "bandwidth": lambda cause: cause.resource == "network",
            "latency": lambda cause: cause.resource == "network",
            "cpu": lambda cause: cause.resource in ("cpu", "cpu_queue"),
            "serialization": lambda cause: cause.activity == "serialization",
            "input": lambda cause: cause.bottleneck == "input",
        }[change.name]
        # Overlap and the next bottleneck are the same for Spark as for any job, so the plain model
        # says how much of the changed part really goes, and the replay says what that is worth.
        share = self._run.causes.share_of(wanted)
        effect = float(ratio(modelled - 1, share))
        if share < 0.02:
            return modelled

        def factors(in_gaps: bool) -> Series:
            series = self._run.causes.series
            own = {c: s for c, s in series.items() if (c.via == "provider") == in_gaps}
            zeros = self._run.grid.zeros()
            part = ratio(
                sum((s for c, s in own.items() if wanted(c)), zeros), sum(own.values(), zeros)
            )
            return (1 + effect * part).clip(0)

        return self._replay.stretched(factors(in_gaps=False), factors(in_gaps=True))

    def _withheld(self, change: Change) -> str | None:
        run, path = self._run, self.whole
        if path.unknown > _MOST_UNKNOWN:
            return "Too much of the time has no known cause."
        if change.name in ("bandwidth", "latency"):
            return _network_withheld(run, path)
        unseen = run.causes.share(activity="unknown", bottleneck="cpu")
        if change.name in ("serialization", "input") and unseen > _MOST_UNKNOWN and not path.input:
            return "Without stacks, this part of the work cannot be told from the rest."
        if change.name == "cpu" and any("mpi" in p.libraries and not p.stacks for p in run.counted):
            return "MPI spins while it waits, and without stacks that reads as work."
        return None


def _network_withheld(run: Run, path: Path) -> str | None:
    if any(((n.sensors.name == "flows") & (n.sensors.state == "off")).any() for n in run.nodes):
        return "TCP state could not be read."
    if gpus.rdma_is_unseen(run):
        return "The nodes may exchange over RDMA, which cannot be seen here."
    if gpus.uses_nccl(run) and path.wire > 0.02:
        return (
            "NCCL keeps a GPU busy while it waits, so the work that hides its traffic is unknown."
        )
    if run.causes.share(via="round_trips") > _MOST_INFERRED:
        return "The exchanges were too short to catch on the wire, so what slows them is not known."
    return None


def range_of(length: float, doubt: float) -> float:
    """How far to either side of a new length the truth may lie. `doubt` is the recording's own."""
    return math.hypot(_RERUN_ERROR * length, _MODEL_ERROR * (1 - length), doubt)


def row(
    change: Change, wall_s: float, training_s: float, estimate: tuple[float, float] | str
) -> dict[str, Any]:
    """`estimate` is the new length and its error, or the reason for giving none."""
    figures: dict[str, Any] = dict.fromkeys(("wall_s", "low_s", "high_s", "saved_share", "reason"))
    if isinstance(estimate, str):
        figures["reason"] = estimate
    else:
        length, error = estimate
        for key, value in (
            ("wall_s", length),
            ("low_s", max(length - error, 0)),
            ("high_s", length + error),
        ):
            figures[key] = round(float(wall_s + (value - 1) * training_s), 3)
        figures["saved_share"] = round(float(1 - length), 4)
    return {"change": change.name, "factor": change.factor, "label": CHANGES[change]} | figures
