"""The live view as a panel under the job's output. The job keeps the terminal itself."""

import os
import time
from collections.abc import Callable

from rich.console import Console

from mlprobe.analyzers.live.monitor import Snapshot
from mlprobe.views.live import escapes
from mlprobe.views.live.feed import Feed
from mlprobe.views.live.frame import frame

_STDERR = 2
_LOOK_S = 0.05
# The panel takes about half of the terminal, within these limits. Below them, the job gets it all.
_FEWEST_ROWS, _MOST_ROWS = 6, 20
_FEWEST_COLUMNS = 30


def show_panel(feed: Feed, console: Console, in_foreground: Callable[[], bool]) -> None:
    """Until an exception ends it. While the job is suspended or in the background, it is hidden."""
    drawn, drawn_size, height = None, None, 0
    try:
        while True:
            snapshot = feed.latest()
            size = os.get_terminal_size(_STDERR)
            most = min(size.lines // 2 + 1, _MOST_ROWS)
            fits = most >= _FEWEST_ROWS and size.columns >= _FEWEST_COLUMNS
            wanted = bool(fits and snapshot.nodes and in_foreground())
            if height and (size != drawn_size or not wanted):
                _write(escapes.RELEASE)
                height = 0
            if wanted and (snapshot is not drawn or not height):
                lines = _lines(snapshot, console, size.columns, most)
                if size == os.get_terminal_size(_STDERR):  # or they would land on the job's rows
                    # It grows but does not shrink, or the job's output would jump about.
                    grows = len(lines) > height
                    opening = escapes.RELEASE + escapes.make_room(len(lines)) if grows else ""
                    drawn, drawn_size, height = snapshot, size, max(len(lines), height)
                    lines += [""] * (height - len(lines))
                    _write(opening + escapes.paint(lines, size.lines))
            time.sleep(_LOOK_S)
    finally:
        if height:
            _write(escapes.RELEASE)


def _lines(snapshot: Snapshot, console: Console, width: int, height: int) -> list[str]:
    with console.capture() as capture:
        for line in frame(snapshot, console, width, height):
            console.print(line, soft_wrap=True)
    return capture.get().splitlines()


def _write(text: str) -> None:
    # The kernel lets no other write to a terminal into the middle of one.
    os.write(_STDERR, text.encode(os.device_encoding(_STDERR) or "utf-8", "replace"))
