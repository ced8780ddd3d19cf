"""`mlprobe study`."""

import argparse
import shlex
import signal
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from rich.console import Console

from mlprobe.commands.run import hosts_from
from mlprobe.errors import MlprobeError, printable, say
from mlprobe.lab.plan import MOST_NODES, parse_bandwidth
from mlprobe.recording.masking.labels import mask_credentials
from mlprobe.study import journal as journals
from mlprobe.study import presets, runner
from mlprobe.study.cells import PLATFORMS, TASKS, Cell
from mlprobe.study.journal import Journal, Run
from mlprobe.study.overview import overview
from mlprobe.study.places import Hosts, Lab
from mlprobe.study.progress import Progress
from mlprobe.units import plural
from mlprobe.views import study as view

_Value = TypeVar("_Value")
_AXES = ("platforms", "tasks", "bandwidth", "workers")
_MOST_RUNS = 10_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Any of --platforms, --tasks, --bandwidth and --workers replaces the preset with every"
        " combination of their values. Run the same command again to resume."
    )
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("reports", "study"),
        metavar="DIR",
        help="the study's folder (default: %(default)s)",
    )
    add("--quick", action="store_true", help="a smaller preset, without repeats: about ten minutes")
    add("--platforms", metavar="A,B", help=f"from {', '.join(PLATFORMS)}")
    add("--tasks", metavar="A,B", help=f"from {', '.join(TASKS)}")
    add("--bandwidth", metavar="A,B", help="the lab's link speeds, like 1gbit,100mbit")
    add("--workers", metavar="A,B", help=f"numbers of workers (default: {presets.WORKERS})")
    add(
        "--repeats",
        metavar="N",
        help=f"runs of each cell (default: {presets.REPEATS}, or the preset's)",
    )
    add("--hosts", metavar="A,B", help="run on these hosts, through ssh, instead of in the lab")
    add("--ssh", metavar="COMMAND", help="reach a host with this, like 'ssh -p 2222'")
    parser.set_defaults(match=None)
    add(
        "--redraw",
        action="store_true",
        help="run nothing: analyse the folder's recordings again, and draw the page",
    )


def execute(args: argparse.Namespace) -> int:
    folder: Path = args.output
    for ending in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(ending) == signal.SIG_DFL:  # nohup must keep working
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    if args.redraw:
        return _redraw(args, folder)
    if args.ssh is not None and args.hosts is None:
        raise MlprobeError("--ssh applies to other hosts. Name those with --hosts.")
    hosts, wanted = hosts_from(args), _wanted(args)
    place = Hosts(hosts) if hosts else Lab()
    with runner.opened(folder) as journal:
        due = runner.schedule(journal, wanted, place, _command(args))
        journals.save(journal, folder)
        if kept := sum(wanted.values()) - len(due):
            say(f"{folder} already has {kept} of the {plural(kept + len(due), 'run')}.")
        try:
            _work_through(due, lambda run: runner.make(run, journal, place, folder))
        except (KeyboardInterrupt, SystemExit):
            page = view.write_study(overview(journal), folder)
            say(f"stopped. The same command goes on from here. The runs so far: {page}")
            raise
        _conclude(journal, folder)
    if failed := sum(run.error is not None for run in due):
        say(f"{plural(failed, 'run')} failed. The same command tries again.")
    if disturbed := sum(run.figures is not None and not run.sound for run in due):
        say(f"other work disturbed {plural(disturbed, 'run')}. The same command tries again.")
    return int(failed > 0)


def _redraw(args: argparse.Namespace, folder: Path) -> int:
    if _command(args) != "mlprobe study":
        raise MlprobeError("--redraw makes no runs, so it takes no option but -o.")
    if not (folder / journals.FILE_NAME).exists():
        raise MlprobeError(f"there is no study in {folder}. Give its folder with -o.")
    with runner.opened(folder) as journal:
        kept = runner.with_recordings(journal, folder)
        _work_through(kept, lambda run: runner.measure_again(run, journal, folder))
        _conclude(journal, folder)
    return 0


def _work_through(runs: list[Run], treat: Callable[[Run], None]) -> None:
    with Progress(len(runs)) as progress:
        for run in runs:
            progress.begin(run)
            treat(run)
            progress.end(run)


def _conclude(journal: Journal, folder: Path) -> None:
    study = overview(journal)
    page = view.write_study(study, folder)
    view.print_claims(study, Console())
    print(f"Page: {printable(str(page))}")


def _wanted(args: argparse.Namespace) -> dict[Cell, int]:
    repeats = None if args.repeats is None else _count("--repeats", args.repeats, 100)
    if args.hosts is not None and args.bandwidth is not None:
        raise MlprobeError("only the lab can set a link's speed. Leave out --bandwidth or --hosts.")
    if all(getattr(args, axis) is None for axis in _AXES):
        return presets.preset(args.quick, repeats, shaped=args.hosts is None)
    links: list[int | None] = [*presets.LINKS] if args.hosts is None else [None]
    cells = presets.grid(
        _each(args.platforms, lambda text: _name("platform", text, PLATFORMS), [*presets.COMPARED]),
        _each(args.tasks, lambda text: _name("task", text, TASKS), ["logreg", "mlp1", "mlp2"]),
        _each(args.bandwidth, parse_bandwidth, links),
        _each(args.workers, lambda text: _count("--workers", text, MOST_NODES), [presets.WORKERS]),
    )
    repeats = repeats or (1 if args.quick else presets.REPEATS)
    if not cells:
        raise MlprobeError("only pmls and pmls-stale can have a straggler. Add one to --platforms.")
    if len(cells) * repeats > _MOST_RUNS:
        raise MlprobeError(f"that is {len(cells) * repeats:,} runs. The limit is {_MOST_RUNS:,}.")
    return dict.fromkeys(cells, repeats)


def _each(text: str | None, parse: Callable[[str], _Value], default: list[_Value]) -> list[_Value]:
    return default if text is None else [parse(part.strip()) for part in text.split(",")]


def _name(kind: str, text: str, known: Collection[str]) -> str:
    if text.lower() not in known:
        raise MlprobeError(f"there is no {kind} {text!r}. Choose from: {', '.join(known)}.")
    return text.lower()


def _count(flag: str, text: str, most: int) -> int:
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
        raise MlprobeError(f"{flag} takes whole numbers from 1 to {most}, not {text!r}.")
    return int(text)


def _command(args: argparse.Namespace) -> str:
    """As it goes on the page: without the folder, which is no business of the page's readers."""
    words = ["mlprobe", "study"]
    if args.quick:
        words.append("--quick")
    for flag in (*_AXES, "repeats", "hosts"):
        if (value := getattr(args, flag)) is not None:
            words += [f"--{flag}", mask_credentials(value)]
    return shlex.join(words)
