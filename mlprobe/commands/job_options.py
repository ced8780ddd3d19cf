"""What `run` and `lab` both take: a command, and a folder for its run."""

import argparse
import os
import time
from pathlib import Path

from mlprobe.agents.wrapper import file_name
from mlprobe.errors import MlprobeError


def add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the run's folder (default: a new one under reports/)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")


def job_command(args: argparse.Namespace) -> list[str]:
    command: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise MlprobeError(
            f"no command to run. Put it last: mlprobe {args.verb} -- python train.py"
        )
    return command


def new_folder(job_id: str | None = None) -> Path:
    """All nodes of a job derive the same name from its id."""
    if job_id:
        return Path("reports", f"job-{file_name(job_id)}")
    return Path("reports", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
