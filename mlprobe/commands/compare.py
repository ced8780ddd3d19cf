"""`mlprobe compare`."""

import argparse
import json
import math
from pathlib import Path

from rich.console import Console

from mlprobe.compare.cautions import unsound
from mlprobe.compare.comparison import compare, judged
from mlprobe.compare.runs import summaries_at
from mlprobe.errors import MlprobeError, say
from mlprobe.recording.ownership import is_page
from mlprobe.views import comparison as view
from mlprobe.views.files import write_own
from mlprobe.views.markdown.comparison import comparison_text


def configure(parser: argparse.ArgumentParser) -> None:
    for side in ("before", "after"):
        parser.add_argument(
            side,
            type=Path,
            metavar=side.upper(),
            help=f"a run, a folder of several runs, or a summary.json, from {side} the change",
        )
    parser.add_argument(
        "--fail-if-slower",
        type=_percentage,
        metavar="PERCENT",
        help="exit with 1 if it is slower by more than this, and by more than noise",
    )
    parser.add_argument(
        "--by",
        choices=("step", "time"),
        help="judge by the time of a step, or of all training (default: by the step, where both"
        " sides have steps of the same kind)",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--json", action="store_true", help="print the comparison as JSON, and nothing else"
    )
    shown.add_argument(
        "--markdown", action="store_true", help="print it as Markdown, as for a pull request"
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write it as a page")


def _percentage(text: str) -> float:
    try:
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, such as 5")


def execute(args: argparse.Namespace) -> int:
    notes: list[str] = []
    before, after = summaries_at(args.before, notes), summaries_at(args.after, notes)
    comparison = compare(before, after, args.by, (str(args.before), str(args.after)))
    comparison["notes"] += notes
    if args.json:
        print(json.dumps(comparison, indent=2, allow_nan=False))
    elif args.markdown:
        print(comparison_text(comparison), end="")
    else:
        view.print_comparison(comparison, Console())
    if args.html:
        names = {"before": str(args.before), "after": str(args.after)}
        write_own(args.html, view.render(comparison, names), is_page, named=True)

    if (limit := args.fail_if_slower) is None:
        return 0
    for path, runs in ((args.before, before), (args.after, after)):
        if problem := unsound(runs):  # a job that crashes early would otherwise pass as faster
            raise MlprobeError(f"cannot judge the speed: a run in {path} {problem}")
    decides = judged(comparison)
    each = f" in each {decides['unit']}" if "unit" in decides else ""
    change = f"{decides['change']:.1%} slower{each}"
    if decides["change"] <= limit / 100:
        if comparison["outcome"] == "slower" and comparison["change"] > limit / 100:
            say(
                f"training as a whole is {comparison['change']:.1%} longer, but the limit is on"
                f" each {decides['unit']}. To fail on the whole, add --by time."
            )
        return 0
    if decides["outcome"] != "slower":
        say(f"{change}, but that is within noise. More or longer runs would tell.")
        return 0
    say(f"{change}, and the limit is {limit:g}%.")
    return 1
