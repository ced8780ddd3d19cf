"""The process behind `run --live`.

It only reads the recording and writes to standard error, so nothing that happens to it can reach
the job.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from mlprobe.errors import say
from mlprobe.views.live.escapes import RELEASE

_FINISH_S = 2.0
_ORPHAN_LOOK_S = 0.2
_NICENESS = 10


@contextlib.contextmanager
def viewing(folder: Path) -> Iterator[None]:
    """Show the run that starts in `folder` while this is open."""
    try:
        viewer = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder, str(time.time()), str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C and Ctrl-Z are for the job
        )
    except OSError as error:
        say(f"cannot start the live view ({error.strerror}). The job runs without it.")
        yield
        return
    try:
        yield
    finally:
        if not _dismiss(viewer) and os.isatty(2):
            with contextlib.suppress(OSError):
                os.write(2, RELEASE.encode())


def _dismiss(viewer: "subprocess.Popen[bytes]") -> bool:
    """End the viewer. Return whether it cleared up after itself."""
    if viewer.poll() is not None:
        return False
    viewer.terminate()
    try:
        return viewer.wait(_FINISH_S) == 0
    except subprocess.TimeoutExpired:
        viewer.kill()
        return False


def _in_foreground(wrapper: int) -> bool:
    # The terminal is not ours, so tcgetpgrp is refused.
    try:
        fields = Path(f"/proc/{wrapper}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return False
    group, foreground_group = fields[2], fields[5]
    return foreground_group in (group, b"-1")


def _end_with(wrapper: int) -> None:
    while os.getppid() == wrapper:
        time.sleep(_ORPHAN_LOOK_S)
    os.kill(os.getpid(), signal.SIGTERM)


def main(folder: Path, since: float, wrapper: int) -> None:
    os.nice(_NICENESS)
    # Schedulers signal every process of a job, and the job may well carry on.
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda *_: sys.exit(0))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    threading.Thread(target=_end_with, args=[wrapper], daemon=True).start()

    from rich.console import Console

    from mlprobe.analyzers.live.monitor import Monitor
    from mlprobe.views.live import log, panel
    from mlprobe.views.live.feed import Feed

    feed, console = Feed(Monitor(folder, since)), Console(stderr=True)
    if os.isatty(2) and not console.is_dumb_terminal:
        panel.show_panel(feed, console, lambda: _in_foreground(wrapper))
    else:
        log.show_lines(feed, say)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
    except Exception as error:  # the job's output is no place for our traceback
        say(f"the live view failed ({error!r}). The job and its recording go on.")
    finally:
        os._exit(0)  # at once: the analysis may be in the middle of a round
