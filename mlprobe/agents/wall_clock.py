"""Puts times that others read from the wall clock on the recording's own, which never steps."""

import time
from collections.abc import Callable

# Slewing moves the two clocks apart by far less than this between two looks.
_STEP_US = 100_000


class WallClock:
    def __init__(self, now_us: Callable[[], int]) -> None:
        self._now_us = now_us
        self._looked_us = 0
        # For each stretch between steps: its start, and the wall clock's reading for time 0.
        self._eras: list[tuple[float, int]] = [(-float("inf"), time.time_ns() // 1000 - now_us())]

    def origin_us(self) -> int:
        """Look at both clocks. Call this every second or so, so that a step is placed well."""
        now_us = self._now_us()
        origin_us = time.time_ns() // 1000 - now_us
        undisturbed = self._now_us() - now_us < _STEP_US / 2
        if undisturbed and abs(origin_us - self._eras[-1][1]) > _STEP_US:
            self._eras.append((self._looked_us, origin_us))
        self._looked_us = now_us
        return self._eras[-1][1]

    def recorded_us(self, unix_us: int) -> int:
        """By the latest setting of the clock under which this moment has already come."""
        now_us = self._now_us() + _STEP_US
        for start_us, origin_us in reversed(self._eras):
            if start_us <= unix_us - origin_us <= now_us:
                break
        return unix_us - origin_us
