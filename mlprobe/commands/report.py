"""`mlprobe report`."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from rich.console import Console

from mlprobe.agents.kernel import headroom, oom_group
from mlprobe.analyzers import engines
from mlprobe.analyzers.inputs import analyze_paths, home_of
from mlprobe.commands.step_option import add_step_option
from mlprobe.errors import MlprobeError, say
from mlprobe.recording.staging import staged_in
from mlprobe.views import files
from mlprobe.views.markdown.report import report_text
from mlprobe.views.terminal import breakdowns, call_tree, verdict_panel
from mlprobe.views.terminal.status_line import StatusLine


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="run folders, recordings and PyTorch profiler traces, to be merged; or a Spark event"
        " log; or packet captures; or the dumps of PyTorch's Flight Recorder",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--json", action="store_true", help="print the summary as JSON, and nothing else"
    )
    shown.add_argument(
        "--markdown",
        action="store_true",
        help="print the answer, its evidence and the remedy as Markdown, for a pull request or a"
        " coding assistant",
    )
    shown.add_argument(
        "--breakdowns",
        action="store_true",
        help="print the time by cause, activity, section and resource",
    )
    shown.add_argument(
        "--tree", action="store_true", help="print where the time went, as a call tree"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="where to write summary.json and report.html (default: the first run folder given,"
        " or one under reports/ for a log or a trace)",
    )
    add_step_option(parser)
    parser.add_argument(
        "--engine",
        choices=("local", "spark"),
        default="local",
        help="where recordings are reduced (default: local, on this machine's cores)",
    )
    parser.add_argument(
        "--master", metavar="URL", help="the master for --engine spark (default: local[*])"
    )


def local_engine() -> engines.Engine:
    """A pool takes a task for each core and two threads, which a running job may need."""
    if sys.platform == "linux" and oom_group.OomGroup().exists:
        return map  # a limit on memory holds for one process, and not for a pool
    return engines.local if headroom.tasks(os.getpid()).spare >= (os.cpu_count() or 1) + 2 else map


def execute(args: argparse.Namespace) -> int:
    if args.master and args.engine != "spark":
        raise MlprobeError("--master is for Spark. Add --engine spark.")
    for path in filter(staged_in, args.paths):
        from mlprobe.agents.recording_file import deliver_abandoned  # it needs Linux

        deliver_abandoned(path)
    on_spark = engines.spark(args.master or "local[*]") if args.engine == "spark" else None
    with on_spark or contextlib.nullcontext(local_engine()) as engine, StatusLine() as status:
        analysis = analyze_paths(args.paths, engine, status.show, step_loop=args.step)
    if args.step and not analysis.summary.steps:
        raise MlprobeError(analysis.summary.steps_reason or f"no loop was seen at {args.step}")
    first = args.paths[0]
    report = None
    try:
        report = files.write_report(analysis, args.output or home_of(first))
    except MlprobeError as error:
        if args.output:
            raise
        say(f"{error}. Name another folder with -o.")  # a read-only run can still be read
    if args.json:
        for note in analysis.notes:
            say(note)
        sys.stdout.write(files.summary_json(analysis))
    elif args.markdown:
        sys.stdout.write(report_text(analysis))
    elif args.breakdowns:
        breakdowns.print_breakdowns(analysis.summary, Console())
    elif args.tree:
        call_tree.print_tree(analysis, Console())
    else:
        verdict_panel.print_summary(analysis, report, Console())
    return 0
