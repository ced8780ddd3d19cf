"""Bytes over time, in bounded memory: bins double in length as a capture goes on."""

from array import array

MOST_BINS = 512
_SHORTEST_BIN_US = 1000


class Bins:
    """The bins that all flows share. They count from the first packet, in either direction."""

    def __init__(self) -> None:
        self.step_us = _SHORTEST_BIN_US
        self.origin_us: int | None = None
        self.first = self.last = 0

    def index(self, t_us: int) -> int:
        if self.origin_us is None:
            self.origin_us = t_us
        index = (t_us - self.origin_us) // self.step_us
        if not self.first <= index <= self.last:
            self.first, self.last = min(self.first, index), max(self.last, index)
            while self.last - self.first >= MOST_BINS:
                self.step_us *= 2
                self.first, self.last, index = self.first >> 1, self.last >> 1, index >> 1
        return index


class History:
    """One sender's bytes in each bin, from its first to its last."""

    __slots__ = ("amounts", "first", "step_us")

    def __init__(self, index: int, step_us: int) -> None:
        self.amounts = array("q")
        self.first = index
        self.step_us = step_us

    def reach(self, index: int) -> int:
        """The place in `amounts` of this bin, for which room is made."""
        if index < self.first:
            self.amounts = array("q", bytes(8 * (self.first - index))) + self.amounts
            self.first = index
        place = index - self.first
        if place >= len(self.amounts):
            self.amounts.frombytes(bytes(8 * (place + 1 - len(self.amounts))))
        return place

    def widen(self, step_us: int) -> None:
        narrow, first, times = self.amounts, self.first, step_us // self.step_us
        self.first, self.step_us = first // times, step_us
        self.amounts = array(
            "q",
            (
                sum(narrow[max(start, 0) : start + times])
                for start in range(-(first % times), len(narrow), times)
            ),
        )
