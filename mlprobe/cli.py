"""The `mlprobe` command. Only the chosen verb's module is imported, so that jobs start promptly."""

import argparse
import importlib
import signal
import sys

from mlprobe import __version__
from mlprobe.errors import MlprobeError, say

VERBS = {
    "run": "profile a command and name its bottleneck",
    "attach": "profile a job that is already running",
    "top": "follow a run while it goes on",
    "report": "analyse recordings and write the summary and report",
    "compare": "say what changed between two sets of runs, and which activity accounts for it",
    "export": "write a run as a Perfetto trace or as Parquet tables",
    "lab": "run a command on emulated nodes behind a link of a given speed",
    "train": "run a bundled reference trainer",
    "study": "compare the platforms across tasks, link speeds and workers",
    "predict": "predict other cluster sizes, and say what to rent",
    "demo": "profile one trainer on a fast and on a slow link",
    "doctor": "show what each sensor can see here, and what would fix the rest",
}


def _dispatch() -> int:
    parser = argparse.ArgumentParser(
        prog="mlprobe", description="Find out whether CPU or network holds a training job back."
    )
    parser.add_argument("--version", action="version", version=f"mlprobe {__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND", required=True)
    for verb, purpose in VERBS.items():
        subparser = verbs.add_parser(
            verb,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            allow_abbrev=False,
        )
        if sys.argv[1:2] == [verb]:
            command = importlib.import_module(f"mlprobe.commands.{verb}")
            command.configure(subparser)
    args = parser.parse_args()
    status: int = command.execute(args)
    return status


def main() -> None:
    try:
        sys.exit(_dispatch())
    except MlprobeError as error:
        say(*str(error).split("\n"))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.stdout = None  # or the interpreter reports the broken pipe again as it exits
        sys.exit(128 + signal.SIGPIPE)
