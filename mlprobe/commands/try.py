"""`mlprobe try`."""

import argparse
import json
import os
import signal
import sys
from pathlib import Path

import msgspec
from rich.console import Console

from mlprobe.errors import MlprobeError

if sys.platform != "linux":
    raise MlprobeError("trials need Linux.")

from mlprobe.analyzers.platforms import all_remedies
from mlprobe.commands.job_options import job_command, new_folder, settle_folder
from mlprobe.commands.lab import add_lab_options, plan_from
from mlprobe.importers.quantities import time_unit, typed
from mlprobe.recording.ownership import is_page, marked_with
from mlprobe.trials.experiment import Request, experiment
from mlprobe.trials.job import Job
from mlprobe.trials.sandbox.brief import Isolation
from mlprobe.trials.sandbox.writable import writable_folders
from mlprobe.trials.search import MOST_ROUNDS
from mlprobe.views.files import write_own
from mlprobe.views.html.trials_page import render
from mlprobe.views.terminal.trials import Progress, print_outcome

_LEAST_TIME_S = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder for the page and the runs' output (default: a new one under reports/)",
    )
    parser.add_argument(
        "--time",
        type=_time,
        default="10min",
        help="the most that all of it may take, like 90s or 1h (default: 10min)",
    )
    parser.add_argument(
        "--rounds",
        type=_rounds,
        default=MOST_ROUNDS,
        metavar="N",
        help=f"the most pairs of runs in the final measurement (default: {MOST_ROUNDS})",
    )
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--against",
        type=_variant,
        metavar="COMMAND",
        help="measure your own variant, as one line for a shell, in place of the remedies",
    )
    what.add_argument(
        "--only", type=_remedies, default=(), metavar="IDS", help="try only these remedies"
    )
    parser.add_argument(
        "--allow-changes",
        action="store_true",
        help="also try the remedies that can change what the model learns",
    )
    parser.add_argument(
        "--allow-network",
        action="store_true",
        help="let every trial reach the network, your trackers included",
    )
    parser.add_argument(
        "--no-isolation",
        action="store_true",
        help="let every trial write your files and reach the network",
    )
    parser.add_argument(
        "--json", action="store_true", help="print the outcome as JSON, and nothing else"
    )
    add_lab_options(parser.add_argument_group("on emulated nodes, if any of these is given"))
    parser.set_defaults(**dict.fromkeys(_lab_defaults()))
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")


def _time(text: str) -> float:
    time = typed(text, time_unit)
    if not time or not _LEAST_TIME_S <= time.scale < 1e9:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time from {_LEAST_TIME_S}s up, like 10min"
        )
    return time.scale


def _rounds(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _variant(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("give a command, like 'python train.py --fast'")
    return text


def _remedies(text: str) -> tuple[str, ...]:
    known = sorted({remedy.id for _, remedy in all_remedies() if remedy.trial})
    names = tuple(name.strip() for name in text.split(","))
    if unknown := [name for name in names if name not in known]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(known)}")
    return names


def _lab_defaults() -> dict[str, object]:
    parser = argparse.ArgumentParser()
    add_lab_options(parser)
    return vars(parser.parse_args([]))


def _lab_options(args: argparse.Namespace) -> list[str]:
    defaults = _lab_defaults()
    given = {name: value for name in defaults if (value := getattr(args, name)) is not None}
    plan_from(argparse.Namespace(**defaults | given))  # it refuses what it cannot read
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def _place_for_runs(folder: Path) -> Path:
    """One where no file of the user's, or of earlier trials, is replaced."""
    if any(os.path.lexists(folder / name) for name in ("profile", "runs", "cache")):
        return folder / new_folder().name
    return folder


def execute(args: argparse.Namespace) -> int:
    command, lab = job_command(args), _lab_options(args)
    folder: Path = args.output or new_folder()
    folder.mkdir(parents=True, exist_ok=True)
    settle_folder(args, folder)
    place = _place_for_runs(folder)
    isolation = Isolation(
        files=not args.no_isolation,
        network=not args.allow_network,
        keeps_cgroups=args.cpus is not None,
        writable=writable_folders([*command, args.against or ""], os.environ),
    )
    request = Request(args.time, args.rounds, args.against, args.only, args.allow_changes)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Progress(args.time) as progress:
        job = Job(command, isolation, place / "cache", lab)
        outcome = experiment(job, request, place, progress.show)
    as_json = json.dumps(msgspec.to_builtins(outcome), indent=2, allow_nan=False)
    page = None
    try:
        page = write_own(folder / "trials.html", render(outcome), is_page)
        write_own(folder / "trials.json", as_json + "\n", marked_with(b'"timed_steps"'))
    finally:
        if args.json:
            print(as_json)
        else:
            print_outcome(outcome, page, Console())
    return 128 + signal.SIGINT if outcome.interrupted else 0
