"""`mlprobe lab`."""

import argparse
import signal
from dataclasses import replace

from mlprobe.agents.launch import relay
from mlprobe.agents.placement import place_for
from mlprobe.commands import closing
from mlprobe.commands.job_options import (
    add_job_options,
    agent_settings,
    job_command,
    new_folder,
    settle_folder,
)
from mlprobe.errors import MlprobeError
from mlprobe.lab.launch import run_lab
from mlprobe.lab.plan import (
    MOST_NODES,
    Plan,
    for_each_node,
    parse_bandwidth,
    parse_cores,
    parse_delay,
    parse_loss,
)
from mlprobe.recording.schema import SUFFIX


def configure(parser: argparse.ArgumentParser) -> None:
    add_lab_options(parser)
    add_job_options(parser)


def add_lab_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--nodes", type=int, default=2, metavar="N", help="how many (default: 2)")
    parser.add_argument(
        "--bandwidth",
        default="unlimited",
        metavar="RATE",
        help="each node's link, in each direction: 200mbit, or 1gbit,100mbit for a speed per node"
        " (default: unlimited)",
    )
    parser.add_argument(
        "--delay", default="0ms", metavar="TIME", help="one way between nodes, like 5ms"
    )
    parser.add_argument(
        "--loss", default="0%", metavar="PERCENT", help="of the packets to each node, like 1%%"
    )
    parser.add_argument(
        "--cpus", default="unlimited", metavar="CORES", help="each node's CPU limit: 0.5, or 1,0.5"
    )
    parser.add_argument(
        "--second-link", metavar="RATE", help="add eth1, on a network of its own with this speed"
    )


def plan_from(args: argparse.Namespace) -> Plan:
    """The nodes and their network, with nothing to run yet."""
    if not 1 <= args.nodes <= MOST_NODES:
        raise MlprobeError(f"--nodes must be between 1 and {MOST_NODES}, not {args.nodes}.")
    links = [args.bandwidth, *filter(None, [args.second_link])]
    return Plan(
        [],
        "",
        [for_each_node(link, args.nodes, parse_bandwidth) for link in links],
        for_each_node(args.cpus, args.nodes, parse_cores),
        parse_delay(args.delay),
        loss=parse_loss(args.loss),
    )


def execute(args: argparse.Namespace) -> int:
    folder = args.output or new_folder()
    plan = replace(
        plan_from(args),
        command=job_command(args),
        folder=str(place_for(folder, job_command(args), chosen=bool(args.output))),
        settings=agent_settings(args),
    )
    earlier = set(folder.glob(f"*{SUFFIX}"))
    signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
    exit_code = run_lab(plan)
    try:
        settle_folder(args, folder)
        if set(folder.glob(f"*{SUFFIX}")) - earlier and "report" not in args.without:
            closing.report_on(folder)
    finally:
        relay.exit_like(exit_code)
