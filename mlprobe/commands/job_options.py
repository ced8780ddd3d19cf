"""What the commands that record all take: a folder, the agents' settings, and a command."""

import argparse
import contextlib
import os
import time
from pathlib import Path
from typing import Any

from mlprobe.agents.budget import DEFAULT_PERCENT, EARLY_PERCENT
from mlprobe.agents.placement import git_tree
from mlprobe.agents.recording_file import deliver_abandoned, file_name
from mlprobe.commands.step_option import add_step_option
from mlprobe.errors import MlprobeError

# Whatever acts on the job or takes a task beside it. docs/safety.md says what each does.
OPTIONAL = (
    *("hook", "python_stacks", "python_gc", "jvm_stacks", "spark_event_log", "mpi_samples"),
    *("steps", "inside", "native_symbols", "memory", "gpu", "witness", "report"),
)


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the run's folder (default: a new one under reports/)",
    )
    parser.add_argument(
        "--packets",
        action="store_true",
        help="also capture the headers of the job's packets, for UDP and message sizes",
    )
    parser.add_argument(
        "--budget",
        type=_percent,
        default=DEFAULT_PERCENT,
        metavar="PERCENT",
        help="the CPU that recording may use, as a share of the job's. More gives denser samples"
        f" (default: {DEFAULT_PERCENT}, and at least {EARLY_PERCENT:g} for the first half minute)",
    )
    add_step_option(parser)
    parser.add_argument(
        "--without",
        type=_optional_parts,
        action="extend",
        default=[],
        metavar="NAMES",
        help=f"turn these off, with commas between: {', '.join(OPTIONAL)}",
    )


def _optional_parts(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in OPTIONAL]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(OPTIONAL)}")
    return names


def _percent(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0.1 <= (percent := float(text.removesuffix("%"))) <= 50:
            return percent
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 0.1 to 50")


def agent_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Every agent finds these under "settings" in its brief."""
    return {
        "packets": args.packets,
        "budget": args.budget,
        "without": args.without,
        "step": args.step,
    }


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add_recording_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")


def job_command(args: argparse.Namespace) -> list[str]:
    command: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise MlprobeError(
            f"no command to run. Put it last: mlprobe {args.verb} -- python train.py"
        )
    return command


def settle_folder(args: argparse.Namespace, folder: Path) -> None:
    """Once the job is over. A folder that nobody asked for must not dirty the next job's tree."""
    deliver_abandoned(args.output or folder.parent)
    with contextlib.suppress(OSError):
        if not args.output and git_tree(folder.absolute()):
            with (folder / ".gitignore").open("x") as file:
                file.write("*\n")


def new_folder(run_name: str | None = None) -> Path:
    """A launcher gives all nodes of a job the same `run_name`."""
    if run_name:
        return Path("reports", f"job-{file_name(run_name)}")
    return Path("reports", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
