"""`mlprobe run`."""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path

from mlprobe.errors import MlprobeError, cause_of

if sys.platform != "linux":
    raise MlprobeError("recording needs Linux. Reports can be made anywhere.")

from mlprobe.agents import launchers, placement, run_names
from mlprobe.agents.hosts.connection import DEFAULT_SSH, Hosts
from mlprobe.agents.launch.job import Job
from mlprobe.commands.job_options import (
    add_job_options,
    agent_settings,
    job_command,
    new_folder,
    settle_folder,
)
from mlprobe.recording.ranks import rank_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--live", action="store_true", help="show the verdict so far under the job's output"
    )
    parser.add_argument(
        "--prometheus",
        type=_file,
        metavar="FILE",
        help="keep step time, waits, traffic and memory current in this .prom file, for"
        " node_exporter's textfile collector",
    )
    parser.add_argument(
        "--no-hook",
        action="append_const",
        dest="without",
        const="hook",
        default=[],
        help="add nothing to the job's environment, even where a sensor needs it",
    )
    parser.add_argument(
        "--hosts",
        metavar="A,B",
        help="also record the job's processes on these hosts, through ssh",
    )
    parser.add_argument(
        "--match",
        metavar="REGEX",
        help="on those hosts, record the processes whose command line fits this (default: the Spark"
        " executors and ranks that start during the run)",
    )
    parser.add_argument(
        "--ssh",
        metavar="COMMAND",
        help="reach a host with this instead of ssh, like 'kubectl exec -i {host} --'",
    )
    add_job_options(parser)


def _file(text: str) -> Path:
    if not text or text.endswith("/") or (os.path.exists(text) and not os.path.isfile(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no file. Name one like DIR/mlprobe.prom")
    return Path(text)


def hosts_from(args: argparse.Namespace) -> Hosts | None:
    if args.hosts is None:
        if args.match is not None or args.ssh is not None:
            raise MlprobeError("--match and --ssh apply to other hosts. Name those with --hosts.")
        return None
    # Line ends too, so that a host file's content can be given as it is.
    names = list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,\n]", args.hosts)))))
    if not names:
        raise MlprobeError("--hosts names no host. Give them like this: --hosts node1,node2")
    if option := next((name for name in names if name.startswith("-")), None):
        raise MlprobeError(f"{option!r} is not a host. Options for ssh go in --ssh.")
    if args.match == "":
        raise MlprobeError("--match is empty, and would pick every process.")
    try:
        re.compile(args.match or "")
    except re.error as error:
        raise MlprobeError(f"--match {args.match!r} is no regular expression: {error}.") from None
    try:
        ssh = shlex.split(DEFAULT_SSH if args.ssh is None else args.ssh)
    except ValueError as error:
        raise MlprobeError(f"cannot read --ssh {args.ssh!r}: {str(error).lower()}.") from None
    if not ssh:
        raise MlprobeError("--ssh is empty. Give a command, like 'ssh -p 2222'.")
    return Hosts(names, ssh, args.match)


def _default_folder() -> Path:
    name = launchers.run_name(os.environ)
    return run_names.claim(new_folder(name), rank_of(os.environ)) if name else new_folder()


def execute(args: argparse.Namespace) -> int:
    job, hosts = Job(job_command(args)), hosts_from(args)
    try:  # under a tight `ulimit -v` or `-n`, even loading can fail
        from mlprobe.agents.launch import relay, wrapper
        from mlprobe.commands import closing, viewer
        from mlprobe.commands.prometheus.start import Publisher

        job_id = launchers.job_id(os.environ)
        folder = args.output or _default_folder()
        place = placement.place_for(folder, job.command, chosen=bool(args.output))
        publisher = Publisher(args.prometheus, folder, bool(hosts)) if args.prometheus else None
    except Exception as error:
        job.run_unrecorded(cause_of(error))
    view = viewer.viewing(folder) if args.live else None
    outcome = wrapper.run_job(job, place, job_id, agent_settings(args), hosts, view, publisher)
    try:
        settle_folder(args, folder)
        if outcome.recording and "report" not in args.without:
            closing.report_on(outcome.recording.parent, outcome.recording)
    finally:  # whatever becomes of the report, the job's own ending is what callers see
        relay.exit_like(outcome.exit_code)
