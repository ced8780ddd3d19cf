"""`mlprobe run`."""

import argparse
import contextlib
import os
import sys

from mlprobe.errors import MlprobeError

if sys.platform != "linux":
    raise MlprobeError("recording needs Linux. Reports can be made anywhere.")

from mlprobe.agents import launchers, relay, wrapper
from mlprobe.commands import closing, viewer
from mlprobe.commands.job_options import add_job_options, job_command, new_folder


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--live", action="store_true", help="show the verdict so far under the job's output"
    )
    parser.add_argument(
        "--no-hook",
        action="store_true",
        help="add nothing to the job's environment, even where a sensor needs it",
    )
    add_job_options(parser)


def execute(args: argparse.Namespace) -> int:
    command = job_command(args)
    job_id = launchers.job_id(os.environ)
    folder = args.output or new_folder(job_id)
    with viewer.viewing(folder) if args.live else contextlib.nullcontext():
        outcome = wrapper.run_job(command, folder, job_id, hook=not args.no_hook)
    try:
        if outcome.recording:
            closing.report_on(folder, outcome.recording)
    finally:  # whatever becomes of the report, the job's own ending is what callers see
        relay.exit_like(outcome.exit_code)
