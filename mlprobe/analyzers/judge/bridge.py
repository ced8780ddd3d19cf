"""The bar of causes, and how its headline figure follows from what the workers themselves did."""

from collections import Counter

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.vocabulary import Bottleneck, Resource, Role
from mlprobe.units import percent

_DIRECTLY, _QUEUED = "directly", "waiting for a free core"
# What the workers themselves are doing, in the part of the bottleneck that is no wait for others.
_OWN = {
    Bottleneck.CPU: "running",
    Bottleneck.NETWORK: "sending or receiving",
    Bottleneck.INPUT: "preparing data",
    Bottleneck.DISK: "reading or writing",
    Bottleneck.GPU: "waiting for their own GPUs",
    Bottleneck.IDLE: "sleeping",
    Bottleneck.UNKNOWN: "in their own tasks",
}
_THROUGH = {
    Via.SLOWER: "waiting for other workers",
    Via.TURN: "waiting for other workers",
    Via.CARRIER: "waiting for a process that moves the data",
    Via.SUPPLIER: "waiting for whatever prepares the data",
    Via.ROUND_TRIPS: "waiting for round trips too short to catch",
}
_NEEDED = {
    Bottleneck.CPU: (Resource.CPU, "CPU work"),
    Bottleneck.NETWORK: (Resource.NETWORK, "network time"),
    Bottleneck.DISK: (Resource.DISK, "disk time"),
}
# Rounding alone moves a figure by a point or two.
_NOTICED = 0.03


def bridge(bottleneck: Bottleneck, share: float, costs: Costs, run: Run) -> str | None:
    """Its parts add up to `share` as printed. `None` where the workers' own time says it all."""
    if bottleneck is Bottleneck.STRAGGLER:
        return "That is the mean over all workers, and the slow one does not wait."
    if bottleneck is Bottleneck.UNKNOWN and not run.is_log:
        return None
    parts = costs.where(lambda cost: cost.bottleneck is bottleneck).by(lambda cost: _way(cost, run))
    sentences = _divided(parts, int(percent(share)[:-1]), _OWN[bottleneck])
    if bottleneck in _NEEDED:
        resource, name = _NEEDED[bottleneck]
        rest = costs.where(
            lambda cost: cost.bottleneck is Bottleneck.INPUT and cost.own.resource is resource
        ).share
        if rest >= _NOTICED:
            sentences.append(
                f"Another {percent(rest)} is {name} for getting data, and counts as input."
            )
    return " ".join(sentences) or None


def _divided(parts: Counter[str], whole: int, own: str) -> list[str]:
    points = {way: round(100 * part) for way, part in parts.most_common()}
    # The workers' own parts are also in the bar of resources, so they take the rounding last.
    ways = sorted(points, key=lambda way: (way != _DIRECTLY, way != _QUEUED))
    for way in reversed(ways):
        points[way] = max(points[way] + whole - sum(points.values()), 0) if points[way] else 0
    ways = [way for way in ways if points[way]]
    if ways in ([], [_DIRECTLY]):
        return []
    *first, last = (f"{points[way]}% {own if way == _DIRECTLY else way}" for way in ways)
    if not first:
        return [f"Workers spend all of that {ways[0]}."]
    return [f"Workers spend {', '.join(first)} and {last}."]


def _way(cost: Cost, run: Run) -> str:
    if run.is_log:
        return _way_in_log(cost)
    if cost.via is Via.OWN:
        queued = (cost.bottleneck, cost.end.resource) == (Bottleneck.CPU, Resource.CPU_QUEUE)
        return _QUEUED if queued else _DIRECTLY
    if cost.via is Via.PROVIDER:
        serves = any(run.role(process) is Role.SERVER for process in cost.end.seconds)
        return f"waiting for {'a server' if serves else 'the driver'}"
    return _THROUGH[cost.via]


def _way_in_log(cost: Cost) -> str:
    if cost.via is Via.PROVIDER:
        return "with no task running"
    if cost.via is not Via.OWN:
        return "idle while other tasks run"
    return "in tasks off the JVM's CPU" if cost.end.resource is Resource.UNKNOWN else _DIRECTLY
