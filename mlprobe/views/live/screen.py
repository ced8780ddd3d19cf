"""The live view on a whole terminal, which is given back however it ends."""

import contextlib
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from mlprobe.views.live.feed import Feed
from mlprobe.views.live.frame import frame

_LOOK_S = 0.1
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def show_screen(feed: Feed, console: Console) -> None:
    """Until `q`, a signal or the end of the run. The last frame stays on the terminal."""
    for number in _ENDING:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    while _watch(feed, console):
        os.kill(os.getpid(), signal.SIGTSTP)
    for line in frame(feed.latest(), console, console.width, console.height - 2):
        console.print(line, soft_wrap=True)


def _watch(feed: Feed, console: Console) -> bool:
    """Return whether it was Ctrl-Z that ended it."""
    stops: list[int] = []
    signal.signal(signal.SIGTSTP, lambda number, _: stops.append(number))
    drawn, drawn_size = None, None
    with _single_keys() as keyboard, console.screen() as screen:
        while not stops and not (snapshot := feed.latest()).over:
            size = os.get_terminal_size(console.file.fileno())
            if snapshot is not drawn or size != drawn_size:
                # COLUMNS and LINES, which rich would go by, do not follow a resize.
                console.size = (size.columns or 80, size.lines or 24)
                screen.update(Text("\n").join(frame(snapshot, console, *console.size)))
                drawn, drawn_size = snapshot, size
            if select.select(keyboard, [], [], _LOOK_S)[0]:
                keys = os.read(keyboard[0], 64)
                if not keys or b"q" in keys.lower():
                    break
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    return bool(stops)


@contextlib.contextmanager
def _single_keys() -> Iterator[list[int]]:
    """The keyboard's descriptor, if there is one, with neither echo nor line editing."""
    if not os.isatty(0):
        yield []
        return
    settings = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield [0]
    finally:
        with contextlib.suppress(termios.error):  # it has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, settings)
