"""The process behind `run --live`.

It only reads the recording and writes to standard error, so nothing that happens to it can reach
the job.
"""

import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from mlprobe import packages
from mlprobe.agents.kernel import headroom, oom_group
from mlprobe.agents.launch import sidecar
from mlprobe.errors import cause_of, say
from mlprobe.views.live.escapes import RELEASE

_FINISH_S = 2.0
_LOOK_S = 0.2
_TASKS = 3  # it draws, analyses and watches in a thread each
_NICENESS = 10


@contextlib.contextmanager
def viewing(folder: Path) -> Iterator[None]:
    """Show the run that starts in `folder` while this is open."""
    viewer = None
    try:
        if packages.only_records():
            say(
                "this install only records, so there is no live view.",
                "Use `mlprobe top` on a machine with the full install that sees the folder.",
            )
        elif (tasks := headroom.tasks(os.getpid())).spare < _TASKS:
            say(f"{tasks}, so there is no live view. The job may need the rest.")
        else:
            arguments = [os.path.join(".", folder), time.time(), os.getpid()]
            viewer = sidecar.Sidecar("live view", "it shows no more", __name__, arguments)
    except OSError as error:
        say(f"cannot start the live view ({error.strerror}). The job runs without it.")
    try:
        yield
    finally:
        if viewer and not viewer.finish(_FINISH_S, quietly=True) and os.isatty(2):
            with contextlib.suppress(OSError):
                os.write(2, RELEASE.encode())


def _in_foreground(wrapper: int) -> bool:
    # The terminal is not ours, so tcgetpgrp is refused.
    try:
        fields = Path(f"/proc/{wrapper}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return False
    group, foreground_group = fields[2], fields[5]
    return foreground_group in (group, b"-1")


def _watch(wrapper: int, farewell: list[str]) -> None:
    """End the view when our input closes, or when the job may need its tasks or memory."""
    watch, memory = headroom.TaskWatch(), oom_group.OomGroup()
    while not select.select([0], [], [], _LOOK_S)[0]:
        if (tasks := watch.look([wrapper])).spare < 0:
            farewell.append(f"{tasks}, so the live view ends. The job and its recording go on.")
            break
        if memory.spare_bytes() < oom_group.RESERVED_BYTES:  # before the agent has to leave
            farewell.append("the job may need its memory, so the live view ends.")
            break
    os.kill(os.getpid(), signal.SIGTERM)


def main(folder: Path, since: float, wrapper: int, farewell: list[str]) -> None:
    os.nice(_NICENESS)
    threading.Thread(target=_watch, args=[wrapper, farewell], daemon=True).start()
    ending = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    for number in ending:
        signal.signal(number, lambda *_: sys.exit(0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ending)

    from rich.console import Console

    from mlprobe.analyzers.live.monitor import Monitor
    from mlprobe.views.live import log, panel
    from mlprobe.views.live.feed import Feed

    sidecar.settle(handled=ending)
    feed, console = Feed(Monitor(folder, since)), Console(stderr=True)
    if os.isatty(2) and not console.is_dumb_terminal:
        panel.show_panel(feed, console, lambda: _in_foreground(wrapper))
    else:
        log.show_lines(feed, say)


if __name__ == "__main__":
    farewell: list[str] = []
    try:
        main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), farewell)
    except Exception as error:  # the job's output is no place for our traceback
        farewell.append(f"the live view ends: {cause_of(error)}. The job and its recording go on.")
    finally:
        if farewell:
            sidecar.settle()
            say(farewell[0])
        os._exit(0)  # at once: the analysis may be in the middle of a round
