"""How long a stretch of training would take after a change. docs/what-if.md gives the reasoning."""

from typing import NamedTuple

from mlprobe.analyzers.judge.critical_path import Path

# Two things that each nearly fill a step cannot overlap perfectly. A higher power is a sharper
# corner.
_CORNER = 8
# A job that waits spends CPU on waking up, and on caches gone cold. That goes with the waiting.
_CPU_THAT_STAYS = 0.85


class Change(NamedTuple):
    name: str
    factor: float | None  # how many times faster. `None` removes the cost

    @property
    def left(self) -> float:
        """The part of the cost that remains."""
        return 1 / self.factor if self.factor else 0.0


def new_length(path: Path, change: Change) -> float:
    """As a multiple of the stretch's length."""
    left = change.left
    exposed = path.transfer + path.latency
    hidden = max(path.wire - exposed, 0)
    transfer_part = path.transfer / exposed if exposed > 0.02 else 1.0
    beside = [path.provider, path.cores * _CPU_THAT_STAYS]
    if change.name in ("bandwidth", "latency"):
        waited, part = (
            (path.transfer, transfer_part)
            if change.name == "bandwidth"
            else (path.latency, 1 - transfer_part)
        )
        # A step either works and then exchanges, or does both at once. It has the second shape as
        # far as the wire is busy while it works.
        at_once = min(hidden / max(1 - exposed, 1e-9), 1)
        behind = hidden * part
        # Traffic that nobody waits for has room to grow before anybody does.
        room = (1 - path.wire) * max(1 - waited / behind, 0) if behind and left > 1 else 0
        in_turn_wait = waited * left
        at_once_wait = max((waited + behind) * left - behind - room, in_turn_wait * (left > 1))
        length = 1 - waited + (1 - at_once) * in_turn_wait + at_once * at_once_wait
        return max(length, (waited + behind) * left) if left > 1 else _at_least(length, beside)

    if change.name == "input":  # whose own traffic goes with it
        exposed = max(exposed - path.input_network, 0)
    # Less work hides less traffic. What is seldom waited for now is likely some upload, and free.
    removed = {"cpu": path.cpu, "serialization": path.serialization, "input": path.input}[
        change.name
    ] * (1 - left)
    uncovered = min(hidden, exposed) * min(removed / max(path.cpu, 1e-9), 1)
    if change.name == "cpu":
        # A faster worker only waits longer for loaders whose own time is not on a CPU.
        beside = [busy * left for busy in beside]
        beside.append(path.supplier_cpu * left + path.supplier_blocked)
    elif change.name == "serialization":
        beside = [min(path.provider, 1 - removed)]
    else:
        beside = []
    return _at_least(
        1 - removed + min(uncovered, removed), [*beside, exposed + hidden if exposed > 0.02 else 0]
    )


def _at_least(length: float, beside: list[float]) -> float:
    """The next bottleneck takes over as the path comes down to it."""
    floor = max(beside, default=0)
    share = min(floor, 1) ** _CORNER
    return min(((1 - share) * max(length, 0) ** _CORNER + share) ** (1 / _CORNER), max(length, 1))
