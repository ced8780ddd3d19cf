"""`mlprobe lab`."""

import argparse
import signal

from mlprobe.agents import relay
from mlprobe.commands import closing
from mlprobe.commands.job_options import add_job_options, job_command, new_folder
from mlprobe.errors import MlprobeError
from mlprobe.lab.launch import run_lab
from mlprobe.lab.plan import MOST_NODES, Plan, parse_bandwidth
from mlprobe.recording.schema import SUFFIX


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nodes", type=int, default=2, metavar="N", help="how many (default: 2)")
    parser.add_argument(
        "--bandwidth",
        default="unlimited",
        metavar="RATE",
        help="each node's link, in each direction, such as 200mbit or 10gbit (default: unlimited)",
    )
    add_job_options(parser)


def execute(args: argparse.Namespace) -> int:
    if not 1 <= args.nodes <= MOST_NODES:
        raise MlprobeError(f"--nodes must be between 1 and {MOST_NODES}, not {args.nodes}.")
    folder = args.output or new_folder()
    plan = Plan(args.nodes, parse_bandwidth(args.bandwidth), job_command(args), str(folder))
    earlier = set(folder.glob(f"*{SUFFIX}"))
    signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
    exit_code = run_lab(plan)
    try:
        if set(folder.glob(f"*{SUFFIX}")) - earlier:
            closing.report_on(folder)
    finally:
        relay.exit_like(exit_code)
