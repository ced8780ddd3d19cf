"""Names the bottleneck: what would shorten the job most if it were twice as fast."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mlprobe.analyzers.attribute.causes import Cause, Causes, Via, totals
from mlprobe.analyzers.costs.stragglers import NOISE, WAITING, Straggling
from mlprobe.analyzers.judge.critical_path import Path
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource

# Fewer ticks than this give shares that are off by more than the gaps between them.
FEWEST_TICKS = 15
# A job that ends in a hang of this share, or length, has that as its story.
_HANG_SHARE, _HANG_S = 0.1, 300


@dataclass(frozen=True)
class Choice:
    bottleneck: Bottleneck = Bottleneck.UNKNOWN
    share: float = 0.0
    activity: Activity = Activity.UNKNOWN
    resource: Resource = Resource.UNKNOWN
    via: Via | None = None  # `None` if too little was seen
    culprit: Process | None = None
    lead: float = 0.0  # over the runner-up, as a share of the time
    runner_up: tuple[Bottleneck, float] = (Bottleneck.UNKNOWN, 0.0)
    mild: bool = False  # a straggler whose lead is over chance, and not over the runner-up


def choose(
    causes: Causes,
    path: Path,
    length: Callable[[Change], float],
    straggling: Straggling | None = None,
    final_hang_s: float = 0,
) -> Choice:
    """`length` is the what-if model. CPU and network are ranked by it, so that the two agree."""
    if path.ticks < FEWEST_TICKS or not causes.seconds:
        return Choice()
    hung = causes.share(via=Via.HANG)
    if final_hang_s and (hung >= _HANG_SHARE or final_hang_s >= _HANG_S):
        return Choice(
            Bottleneck.UNKNOWN, hung, Activity.PARAMETER_EXCHANGE, Resource.PEER, Via.HANG
        )

    shares = {name: causes.share(bottleneck=name) for name in Bottleneck}
    # A gain is twice what doubling the speed would save. Input's own CPU and network are input's.
    network = 2 - 2 * min(length(Change("bandwidth", 2)), length(Change("latency", 2)))
    gains = shares | {
        Bottleneck.CPU: 2 - 2 * length(Change("cpu", 2)) - path.input_cpu,
        Bottleneck.NETWORK: max(network, path.lossy) - path.input_network,
        # A GPU with time to spare does much of its work while the CPU is getting the next ready.
        Bottleneck.GPU: shares[Bottleneck.GPU] / (2 if path.gpu_spare else 1),
    }
    gains = {name: max(gain, 0) * bool(shares[name]) for name, gain in gains.items()}
    first, second = sorted(gains, key=lambda name: (gains[name], shares[name]), reverse=True)[:2]
    ahead = gains[first] - gains[second]
    # Every job computes, so the network is named if they are within a share's standard error.
    tied = ahead < 0.5 / path.ticks**0.5
    if tied and first is Bottleneck.CPU and second is Bottleneck.NETWORK:
        first, second, ahead = second, first, 0
    choice = _describe(first, shares[first], causes.where(bottleneck=first))
    choice = replace(choice, lead=ahead, runner_up=(second, shares[second]))
    if not straggling or straggling.waiting < WAITING:
        return choice

    # A straggler comes before whatever it is slow at, but not before a greater, other cost.
    slow_at = _heaviest(straggling.causes, "bottleneck")
    rival = max((n for n in gains if n not in (Bottleneck.CPU, slow_at)), key=gains.__getitem__)
    # Its cure removes the whole wait, where twice the speed removes half of the rival. A mild one
    # is also a close call against the plain verdict.
    over_rival, over_chance = 2 * straggling.waiting - gains[rival], straggling.waiting - NOISE
    lead = min(over_rival, over_chance)
    if lead <= 0:
        return replace(choice, lead=min(choice.lead, -lead))
    choice = _describe(Bottleneck.STRAGGLER, straggling.waiting, straggling.causes)
    return replace(
        choice,
        culprit=straggling.culprit,
        lead=lead,
        runner_up=(rival, gains[rival]),
        mild=over_chance < over_rival,
    )


def _describe(bottleneck: Bottleneck, share: float, causes: Counter[Cause]) -> Choice:
    # A shuffle counts with the serialization beneath it.
    activities = totals(
        Counter({c: s for c, s in causes.items() if c.enclosing is not Activity.SHUFFLE}),
        "activity",
    )
    activities[Activity.SHUFFLE] += totals(causes, "enclosing")[Activity.SHUFFLE]
    # A peer that waited for its own data says nothing of what the data needed.
    supplied = Counter({c: s for c, s in causes.items() if c.resource is not Resource.PEER})
    resource = _heaviest(
        supplied if bottleneck is Bottleneck.INPUT and supplied else causes, "resource"
    )
    choice = Choice(
        bottleneck, share, activities.most_common(1)[0][0], resource, _heaviest(causes, "via")
    )
    provided = Counter({c: s for c, s in causes.items() if c.via is Via.PROVIDER and c.process})
    for provider, seconds in totals(provided, "process").most_common(1):
        if 2 * seconds >= causes.total():
            return replace(choice, via=Via.PROVIDER, culprit=provider)
    return choice


def _heaviest(causes: Counter[Cause], field: str) -> Any:
    return totals(causes, field).most_common(1)[0][0]
