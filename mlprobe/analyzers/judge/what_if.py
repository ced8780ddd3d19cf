"""What each change would buy, with a range."""

import math
from collections.abc import Callable

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Cause, Via
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.judge import gpus
from mlprobe.analyzers.judge.critical_path import path_of
from mlprobe.analyzers.judge.prediction import Change, new_length
from mlprobe.analyzers.judge.replay import Replay
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.summary import WhatIf
from mlprobe.analyzers.vocabulary import ON_CPU, Activity, Bottleneck, Resource

_LABELS = {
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
_SHORTENS: dict[str, Callable[[Cause], bool]] = {
    "bandwidth": lambda cause: cause.resource is Resource.NETWORK,
    "latency": lambda cause: cause.resource is Resource.NETWORK,
    "cpu": lambda cause: cause.resource in ON_CPU,
    "serialization": lambda cause: cause.activity is Activity.SERIALIZATION,
    "input": lambda cause: cause.bottleneck is Bottleneck.INPUT,
}
# A range allows for the difference between two runs of one job, and for the model's own error,
# which grows with the size of the change. A link's speed acts on the job far more simply than a
# change to its work does. All are set by benchmarks/accuracy.
_RERUN_ERROR, _LINK_ERROR, _WORK_ERROR = 0.08, 0.06, 0.25
# Past this share of time that was unseen or only inferred, no range is narrow enough to use.
_MOST_UNKNOWN = 0.3


class WhatIfs:
    def __init__(self, attribution: Attribution, stretches: list[slice], costs: Costs) -> None:
        self._run = run = attribution.run
        self._causes = attribution.causes
        self._straggling = costs.where(lambda cost: cost.bottleneck is Bottleneck.STRAGGLER).share
        self.whole = path_of(attribution, run.window.bins)
        self.paths = [path_of(attribution, s) for s in stretches] if stretches[1:] else [self.whole]
        self._bins = [bins.stop - bins.start for bins in stretches]
        replays = len(run.tasks) and run.counted
        self._replay = (
            Replay(run.tasks, run.worker_count(), run.grid, run.window.start_s) if replays else None
        )

    def length(self, change: Change) -> float:
        """Training time after the change, as a multiple of the recorded time."""
        if change.name == "straggler" and self._replay:
            return self._replay.without_skew()
        if change.name == "straggler":
            # Its extra work is shared out, and not done away with.
            return max(1 - self._straggling, min(self.whole.wire, 1))
        lengths = (new_length(p, change) * n for p, n in zip(self.paths, self._bins, strict=True))
        modelled = float(ratio(sum(lengths), sum(self._bins)))
        return self._replayed(self._replay, change, modelled) if self._replay else modelled

    def rows(self, has_verdict: bool) -> list[WhatIf]:
        return [
            WhatIf(change.name, change.factor, label, reason=reason)
            if (
                reason := self._withheld(change)
                if has_verdict
                else "There is no verdict to build on."
            )
            else self.row(change, label, self.length(change))
            for change, label in _LABELS.items()
        ]

    def row(self, change: Change, label: str, length: float) -> WhatIf:
        changed = abs(1 - change.left)
        cost = min(abs(1 - length) / changed, 1)
        sampling = changed * math.sqrt(cost * (1 - cost) / max(self.whole.ticks, 1))
        model = _LINK_ERROR if change.name == "bandwidth" else _WORK_ERROR
        error = math.hypot(
            _RERUN_ERROR * length, model * (1 - length), sampling, self.whole.unknown / 2
        )
        wall_s, training_s = self._run.grid.wall_s, self._run.window.length_s
        lengths = (length, max(length - error, 0), length + error)
        likely_s, low_s, high_s = (round(wall_s + (n - 1) * training_s, 3) for n in lengths)
        saved = round(1 - length, 4)
        return WhatIf(change.name, change.factor, label, likely_s, low_s, high_s, saved)

    def _replayed(self, replay: Replay, change: Change, modelled: float) -> float:
        """Tasks change by what they were made of, and gaps by what the driver did in them."""
        wanted, zeros = _SHORTENS[change.name], self._run.grid.zeros()
        # Overlap and the next bottleneck are the same for Spark as for any job, so the plain model
        # says how much of the changed part really goes, and the replay says what that is worth.
        if (share := self._causes.share(wanted)) < NEGLIGIBLE_SHARE:
            return modelled

        def factors(in_gaps: bool) -> Series:
            series = self._causes.series.items()
            own = {c: s for c, s in series if (c.via is Via.PROVIDER) == in_gaps}
            changed = sum((seconds for cause, seconds in own.items() if wanted(cause)), zeros)
            return (1 + (modelled - 1) / share * ratio(changed, sum(own.values(), zeros))).clip(0)

        return replay.stretched(factors(in_gaps=False), factors(in_gaps=True))

    def _withheld(self, change: Change) -> str | None:
        run, path, share = self._run, self.whole, self._causes.share
        if run.is_log:
            timed = change.name in ("bandwidth", "cpu", "straggler") and change.left < 1
            return None if timed else "A log alone does not show this cost."
        if path.unknown > _MOST_UNKNOWN:
            return "Too much of the time has no known cause."
        if change.name in ("bandwidth", "latency"):
            return self._network_withheld()
        if change.name == "cpu" and (why := gpus.why_cpu_is_unpredictable(run)):
            return why
        unseen = share(activity=Activity.UNKNOWN, bottleneck=Bottleneck.CPU)
        if change.name in ("serialization", "input") and unseen > _MOST_UNKNOWN and not path.input:
            return "Without stacks, this part of the work cannot be told from the rest."
        blind = (process for process in run.counted if not process.code.stacks)
        if change.name == "cpu" and any("mpi" in process.holdings.libraries for process in blind):
            return "MPI spins while it waits, and without stacks that reads as work."
        return None

    def _network_withheld(self) -> str | None:
        if self._run.sensor_is("flows", "off"):
            return "TCP state could not be read."
        if self._run.lossy_flows.part.sum() > _MOST_UNKNOWN:
            return "Packets are lost, so the link's speed may not be the limit."
        if gpus.rdma_is_unseen(self._run):
            return "The nodes may exchange over RDMA, which cannot be seen here."
        if gpus.exchanges_on_gpus(self._run) and self.whole.wire > NEGLIGIBLE_SHARE:
            return "A collective keeps a GPU busy while it waits, so what hides traffic is unknown."
        if self._causes.share(via=Via.ROUND_TRIPS) > _MOST_UNKNOWN:
            return (
                "The exchanges were too short to catch on the wire, so what slows them is unknown."
            )
        return None
