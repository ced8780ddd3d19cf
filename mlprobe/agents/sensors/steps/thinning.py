"""How often a counter is looked at, and which looks are written, so that many steps cost little.

A change is written as the looks on each side of it. At first that is every change. Later it is one
now and then, and both ends of any value that was held for unusually long.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

# A look that took longer was interrupted, so neither its time nor its parts can be trusted.
LONGEST_LOOK_US = 1500
# The gap between looks grows with a counter's age, as a long loop needs less precision.
_SHORTEST_GAP_US, _GAP_AGE_PART, _LONGEST_GAP_US = 15_000, 0.004, 100_000
# Changes are written at most once in this part of the counter's age, and at least this often.
_SPACING_AGE_PART, _LONGEST_SPACING_US = 0.002, 2_000_000
# The live view cuts the last minute out of a recording, which must hold some look.
_HEARTBEAT_US = 5_000_000
_UNUSUAL = 2.0
_PACE_WEIGHT = 0.1


def gap_us(age_us: float) -> float:
    return min(max(age_us * _GAP_AGE_PART, _SHORTEST_GAP_US), _LONGEST_GAP_US)


@dataclass(slots=True)
class _Look:
    t_us: int
    values: Sequence[Hashable]
    content: Any
    written: bool = False


@dataclass(slots=True)
class _Channel:
    began: tuple[_Look, _Look]
    written_us: int = -_LONGEST_SPACING_US
    pace_us: float = 0.0  # how long a value is usually held


class Thinner:
    def __init__(self, write: Callable[[int, Any], None]) -> None:
        """`write` is given a look's time and content, not always in order."""
        self._write = write
        self._last: _Look | None = None
        self._channels: list[_Channel] = []
        self._since_us: int | None = None
        self._written_us = 0

    def add(self, t_us: int, values: Sequence[Hashable], content: Any) -> None:
        """`values` are watched one by one, and are always as many."""
        look = _Look(t_us, values, content)
        last, self._last = self._last or look, look
        if last is look:
            self._channels = [_Channel((look, look)) for _ in values]
            self._keep(look)
        elif values != last.values:
            self._changed(last, look)
        elif t_us - self._written_us >= _HEARTBEAT_US and any(values):
            self._keep(look)

    def hold(self, t_us: int) -> None:
        """Nothing can have changed since the last look."""
        if self._last and t_us > self._last.t_us:
            self.add(t_us, self._last.values, self._last.content)

    def renew(self, t_us: int) -> None:
        """Something has begun that deserves as much detail as the first change did."""
        self._since_us = t_us

    def age_us(self, t_us: int) -> float:
        return math.inf if self._since_us is None else t_us - self._since_us

    def close(self) -> None:
        if self._last and any(self._last.values):
            self._keep(*(look for channel in self._channels for look in channel.began), self._last)

    def _changed(self, last: _Look, look: _Look) -> None:
        t_us = look.t_us
        self._since_us = self._since_us or t_us
        spacing_us = min(self.age_us(t_us) * _SPACING_AGE_PART, _LONGEST_SPACING_US)
        for channel, before, now in zip(self._channels, last.values, look.values, strict=True):
            if before == now:
                continue
            since_us = channel.began[1].t_us
            held_us = last.t_us - since_us
            if held_us > min(spacing_us, _UNUSUAL * channel.pace_us):
                self._keep(*channel.began, last, look)
            elif t_us - channel.written_us >= spacing_us:
                channel.written_us = t_us
                self._keep(last, look)
            channel.pace_us += _PACE_WEIGHT * (min(held_us, spacing_us) - channel.pace_us)
            channel.began = (last, look)

    def _keep(self, *looks: _Look) -> None:
        for look in looks:
            if not look.written:
                look.written = True
                self._written_us = max(self._written_us, look.t_us)
                self._write(look.t_us, look.content)
