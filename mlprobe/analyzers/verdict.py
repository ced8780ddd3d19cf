"""Names the bottleneck: what would shorten the job most if it were twice as fast."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from mlprobe.analyzers.critical_path import Path
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.prediction import Change
from mlprobe.analyzers.stragglers import Straggling
from mlprobe.analyzers.waits import Cause, Causes

_BOTTLENECKS = ("cpu", "network", "input", "disk", "gpu", "idle", "unknown")
# Fewer ticks than this give shares that are off by more than the gaps between them.
_FEWEST_TICKS, _MEDIUM_TICKS, _HIGH_TICKS = 15, 40, 100
# The lead that the first must have over the second, as shares of the time.
_MEDIUM_MARGIN, _HIGH_MARGIN = 0.08, 0.2
# A server, a driver or a node is named if this much of the bottleneck is its alone.
_CULPRIT_SHARE = 0.5
# A job that ends in a hang of this share, or length, has that as its story.
_HANG_SHARE, _HANG_S = 0.1, 300
# What equal workers on a busy machine wait for each other.
_NOISE = 0.1
_LEVELS = ("low", "medium", "high")


@dataclass
class Judgement:
    bottleneck: str
    share: float = 0.0
    activity: str = "unknown"
    resource: str = "unknown"
    via: str = ""
    culprit: Process | None = None
    confidence: str = "low"
    by_latency: bool = False
    runner_up: tuple[str, float] = ("unknown", 0.0)

    def cap_confidence(self, level: str) -> None:
        self.confidence = min(self.confidence, level, key=_LEVELS.index)


def judge(
    causes: Causes,
    path: Path,
    length: Callable[[Change], float],
    straggling: Straggling | None = None,
    final_hang_s: float = 0,
) -> Judgement:
    """`length` is the what-if model. The verdict ranks by it, so that the two agree."""
    ticks = path.ticks
    if ticks < _FEWEST_TICKS or not causes.seconds:
        return Judgement("unknown", via="too_short")
    hung = causes.share(via="hang")
    if final_hang_s and (hung >= _HANG_SHARE or final_hang_s >= _HANG_S):
        return Judgement("unknown", hung, "parameter_exchange", "peer", "hang")

    shares = {name: causes.share(bottleneck=name) for name in _BOTTLENECKS}
    # A gain is twice what doubling the speed would save. Input's own CPU and network are input's.
    network = 2 - 2 * min(length(Change("bandwidth", 2)), length(Change("latency", 2)))
    gains = shares | {
        "cpu": max(2 - 2 * length(Change("cpu", 2)) - path.input_cpu, 0),
        "network": max(network - causes.share(bottleneck="input", resource="network"), 0)
        * bool(shares["network"]),
    }
    gains["cpu"] *= bool(shares["cpu"])
    # A GPU with time to spare does much of its work while the CPU is getting the next ready.
    gains["gpu"] /= 2 if path.gpu_spare else 1
    first, second = sorted(gains, key=lambda name: (gains[name], shares[name]), reverse=True)[:2]
    margin = gains[first] - gains[second]
    judgement = _describe(first, shares[first], causes.where(bottleneck=first))
    judgement.runner_up = (second, shares[second])
    judgement.by_latency = path.latency > path.transfer

    if straggling:
        slowed, its_margin = _against_straggling(straggling, gains)
        if its_margin > 0:
            judgement, margin = slowed, its_margin
        else:
            margin = min(margin, -its_margin)

    if ticks >= _HIGH_TICKS and margin >= _HIGH_MARGIN:
        judgement.confidence = "high"
    elif ticks >= _MEDIUM_TICKS and margin >= _MEDIUM_MARGIN:
        judgement.confidence = "medium"
    if judgement.bottleneck == "unknown":
        judgement.confidence = "low"
    # These two are inferred from what is left over, rather than seen.
    if judgement.via == "round_trips" or (straggling and not straggling.culprit):
        judgement.cap_confidence("medium")
    return judgement


def _describe(bottleneck: str, share: float, causes: Counter[Cause]) -> Judgement:
    judgement = Judgement(bottleneck, share)
    judgement.activity, judgement.resource, judgement.via = (
        _heaviest(causes, name) for name in ("activity", "resource", "via")
    )
    for_shuffle = Counter(
        {c: s for c, s in causes.items() if "shuffle" in (c.activity, c.enclosing)}
    )
    if for_shuffle and for_shuffle.total() > max(
        _totals(causes - for_shuffle, "activity").values(), default=0
    ):
        judgement.activity = "shuffle"  # with the serialization beneath it
    if judgement.resource == "peer" and bottleneck == "input":  # a peer that waited for its data
        supplied = Counter({c: s for c, s in causes.items() if c.resource != "peer"})
        judgement.resource = _heaviest(supplied or causes, "resource")
    providers: Counter[Process] = Counter()
    for cause, seconds in causes.items():
        if cause.via == "provider" and cause.process:
            providers[cause.process] += seconds
    for provider, seconds in providers.most_common(1):
        if seconds >= _CULPRIT_SHARE * causes.total():
            judgement.culprit, judgement.via = provider, "provider"
    return judgement


def _against_straggling(straggling: Straggling, gains: dict[str, float]) -> tuple[Judgement, float]:
    """A straggler comes before whatever it is slow at, but not before a greater, other cost."""
    judgement = _describe("straggler", straggling.waiting, straggling.causes)
    judgement.culprit = straggling.culprit
    slow_at = _heaviest(straggling.causes, "bottleneck")
    rival = max((name for name in gains if name not in ("cpu", slow_at)), key=gains.__getitem__)
    judgement.runner_up = (rival, gains[rival])
    # Its cure removes the whole wait, where twice the speed removes half of the rival. A mild one
    # is also a close call against the plain verdict.
    return judgement, min(2 * straggling.waiting - gains[rival], straggling.waiting - _NOISE)


def _totals(causes: Counter[Cause], field: str) -> Counter[str]:
    totals: Counter[str] = Counter()
    for cause, seconds in causes.items():
        totals[getattr(cause, field)] += seconds
    return totals


def _heaviest(causes: Counter[Cause], field: str) -> str:
    return _totals(causes, field).most_common(1)[0][0]
