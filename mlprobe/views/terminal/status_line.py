"""The progress of a long analysis, on standard error."""

import sys
import time
from typing import Self

# A quick analysis shows nothing, and a log gets a line now and then.
_QUIET_S, _LOG_EVERY_S = 2.0, 10.0
_ERASE = "\r\033[K"


class StatusLine:
    """Drawn only when told, with no thread of its own, since the analysis forks."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + (_QUIET_S if self._on_terminal else _LOG_EVERY_S)
        self._drawn = False

    def show(self, doing: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        line = f"mlprobe: {doing}" + (f", {done} of {total}" if total else "")
        if self._on_terminal:
            print(_ERASE + line, end="", file=sys.stderr, flush=True)
            self._drawn = True
        else:
            print(line, file=sys.stderr)
            self._due = time.monotonic() + _LOG_EVERY_S

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            print(_ERASE, end="", file=sys.stderr, flush=True)
