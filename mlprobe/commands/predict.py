"""`mlprobe predict`."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from rich.console import Console

from mlprobe.errors import MlprobeError
from mlprobe.importers.quantities import Unit, money_unit, time_unit, typed
from mlprobe.importers.sheets import MOST_WORKERS, read_machines
from mlprobe.predict.forecast import forecast, usual_counts
from mlprobe.predict.goal import Goal
from mlprobe.predict.runs import Runs, on_listed_types, on_one_type, runs_at
from mlprobe.predict.size import advice_on_size
from mlprobe.recording.ownership import is_page
from mlprobe.views.files import write_own
from mlprobe.views.html import forecast_page
from mlprobe.views.terminal import forecast as terminal

_MOST_COUNTS = 200


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Several runs give the time at other sizes. With --machines they rank configurations."
        " One recorded run gives the cores, memory and bandwidth that it left unused."
    )
    add = parser.add_argument
    add(
        "runs",
        nargs="*",
        metavar="RUNS",
        help="a CSV file of workers, fraction and seconds; or folders of recorded runs, as"
        " DIR@0.25 if on a quarter of the data",
    )
    add("--workers", type=_counts, metavar="N,N", help="the sizes to consider: 4,8,12 or 1-16")
    add(
        "--machines", type=Path, metavar="FILE", help="a CSV file of machine, cores, link and price"
    )
    add("--deadline", type=_seconds, metavar="TIME", help="find the cheapest within this: 90min")
    add("--budget", type=_money, metavar="COST", help="find the fastest within this: 25")
    add("--json", action="store_true", help="print the answer as JSON, and nothing else")
    add("--html", type=Path, metavar="FILE", help="also write it as a page, with plots")


def _counts(text: str) -> list[int]:
    counts: set[int] = set()
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", item)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= MOST_WORKERS:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a list of whole numbers from 1 to {MOST_WORKERS:,}, like 4,8,12"
            )
        counts.update(range(first, last + 1))
        if len(counts) > _MOST_COUNTS:
            raise argparse.ArgumentTypeError(f"give at most {_MOST_COUNTS} sizes")
    return sorted(counts)


def _seconds(text: str) -> float:
    if (time := typed(text, time_unit)) and 1e-6 <= time.scale <= 1e12:
        return time.scale
    raise argparse.ArgumentTypeError(f"{text!r} is not a time above 0, like 600, 90min or 1.5h")


def _money(text: str) -> Unit:
    if (amount := typed(text, money_unit)) and 1e-12 <= amount.scale <= 1e15:
        return amount
    raise argparse.ArgumentTypeError(f"{text!r} is not an amount above 0, like 25 or 1500.50")


def execute(args: argparse.Namespace) -> int:
    if not args.machines and (args.deadline or args.budget):
        raise MlprobeError("--deadline and --budget rank machine types. Add --machines FILE.")
    if not args.machines and not args.runs:
        raise MlprobeError("give a CSV file of workers, fraction and seconds, or recorded runs.")
    runs = runs_at(args.runs)
    answer: dict[str, Any]
    if args.machines:
        answer = {"search": _search(args, runs)}
    elif runs.last_recorded and len(runs.timings) == 1 and not args.workers:
        answer = {"size": advice_on_size(runs.last_recorded)}
    else:
        timings = on_one_type(runs)
        answer = forecast(timings, args.workers or usual_counts(timings))
    answer["notes"] = [*runs.notes, *answer.get("notes", [])]

    if args.html:
        write_own(args.html, forecast_page.render(answer, args.runs), is_page, named=True)
    if args.json:
        print(json.dumps(answer, indent=2, allow_nan=False))
    else:
        terminal.print_answer(answer, Console())
    return 0


def _search(args: argparse.Namespace, runs: Runs) -> dict[str, Any]:
    # scipy.stats takes a second to load, and only this needs it.
    from mlprobe.predict.search import first_to_try, offered_counts, rank

    machines, currency = read_machines(args.machines)
    budget, named = args.budget or (None, "")
    if currency and named and named != currency:
        raise MlprobeError(f"--budget is in {named}, but {args.machines} has prices in {currency}.")
    goal = Goal(args.deadline, budget, currency or named)
    timings = on_listed_types(runs, machines, args.machines)
    counts = args.workers or offered_counts(timings, machines)
    return (
        rank(timings, machines, counts, goal) if timings else first_to_try(machines, counts, goal)
    )
