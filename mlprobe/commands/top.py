"""`mlprobe top`."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from rich.console import Console

from mlprobe.analyzers.live.monitor import Monitor
from mlprobe.errors import MlprobeError, printable, say
from mlprobe.recording import staging
from mlprobe.recording.follow import newest_run_folder
from mlprobe.recording.schema import SUFFIX
from mlprobe.views.live import log
from mlprobe.views.live.feed import Feed


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        metavar="DIR",
        help="the run's folder (default: the newest under reports/). Press q to leave.",
    )


def execute(args: argparse.Namespace) -> int:
    folder = args.folder or newest_run_folder(Path("reports"))
    if not staging.staged_in(folder):
        if not folder.is_dir():
            raise MlprobeError(f"{folder} is not a run's folder")
        os.scandir(folder).close()  # a search would pass over a folder that it may not read
    monitor = Monitor(folder)
    if not monitor.follower.tails():
        problems = "\n".join(monitor.follower.problems)
        raise MlprobeError(problems or f"{folder} holds no recording (*{SUFFIX})")

    for note in (known := monitor.follower.losses()):
        say(note)

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    feed, console = Feed(monitor), Console()
    if sys.stdout.isatty() and not console.is_dumb_terminal and sys.platform != "win32":
        from mlprobe.views.live.screen import show_screen

        show_screen(feed, console)
    else:
        log.show_lines(feed, lambda line: print(line, flush=True))
    for note in monitor.follower.losses():
        if note not in known:
            say(note)
    if feed.latest().over:
        print(printable(f"The run is over. All of it: mlprobe report {shlex.quote(str(folder))}"))
    return 0
