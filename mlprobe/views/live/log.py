"""The live view where there is no terminal: a plain line now and then."""

import math
import time
from collections.abc import Callable

from mlprobe.views.live.feed import Feed
from mlprobe.views.live.frame import status_line

_EVERY_S = 30.0
_LOOK_S = 0.2


def show_lines(feed: Feed, write: Callable[[str], None]) -> None:
    """Write at intervals, and when the verdict or the silent nodes change, until the run ends."""
    said, said_at = None, -math.inf
    while True:
        snapshot = feed.latest()
        verdict = snapshot.judged.analysis.summary.verdict if snapshot.judged else None
        silent = [node.name for node in snapshot.nodes if node.silent_s is not None]
        news = (verdict and verdict.bottleneck, silent, snapshot.over)
        if snapshot.nodes and (news != said or time.monotonic() - said_at >= _EVERY_S):
            write(status_line(snapshot))
            said, said_at = news, time.monotonic()
        if snapshot.over:
            return
        time.sleep(_LOOK_S)
