"""`mlprobe attach`."""

import argparse
import math
import os
import signal
import socket
import sys
import time

from mlprobe.errors import MlprobeError, say

if sys.platform != "linux":
    raise MlprobeError("recording needs Linux. Reports can be made anywhere.")

import psutil

from mlprobe.agents.kernel import headroom
from mlprobe.agents.launch import relay, wrapper, yama
from mlprobe.agents.placement import place_for
from mlprobe.agents.sensors.jvm import scratch
from mlprobe.commands import closing
from mlprobe.commands.job_options import (
    add_recording_options,
    agent_settings,
    new_folder,
    settle_folder,
)

_LOOK_S = 0.1


def configure(parser: argparse.ArgumentParser) -> None:
    add_recording_options(parser)
    parser.add_argument(
        "--duration",
        type=float,
        metavar="S",
        help="stop after this many seconds (default: at Ctrl-C, or when the processes have ended)",
    )
    parser.add_argument(
        "pids", nargs="+", type=int, metavar="PID", help="recorded with all their descendants"
    )


def _process(pid: int) -> psutil.Process:
    try:
        # A thread's id opens like a process's, and is not listed.
        if pid not in psutil.pids() or not _is_running(process := psutil.Process(pid)):
            raise psutil.NoSuchProcess(pid)
        try:
            process.environ()  # guarded as its sockets and waits are
        except psutil.AccessDenied:
            raise MlprobeError(
                f"the kernel does not let you look at process {pid}, of user {process.username()}."
                "\nAttach as that user, or as root."
            ) from None
    except psutil.NoSuchProcess:
        raise MlprobeError(f"no process with pid {pid} is running here.") from None
    return process


def _is_running(process: psutil.Process) -> bool:
    try:
        # One whose first thread has exited reads as a zombie while its other threads run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def execute(args: argparse.Namespace) -> int:
    if args.duration is not None and not 0 < args.duration < math.inf:
        raise MlprobeError(f"--duration must be some seconds above 0, not {args.duration:g}.")
    processes = [_process(pid) for pid in dict.fromkeys(args.pids)]
    folder, node = args.output or new_folder(), socket.gethostname()
    if (tasks := headroom.tasks(*args.pids)).spare_for_agent < 1:
        raise MlprobeError(
            f"{tasks}, which leaves no room for an agent. The job may need the rest."
        )
    command = processes[0].cmdline() or [processes[0].name()]
    brief = {
        "node": node,
        "command": command,
        "job_id": None,  # each attachment to a job is a run of its own
        "job": processes[0].pid,
        "pids": [process.pid for process in processes],
        "wrapper": os.getpid(),
        "settings": agent_settings(args),
    }
    if scope := yama.ptrace_scope():
        say(
            f"kernel.yama.ptrace_scope is {scope}, which hides a running job's Python stacks.",
            "Its CPU time is counted, but not split by activity. Attach as root, or use `run`.",
        )
    # Under nohup, a hang-up is to be ignored.
    ending = {number for number in relay.ENDING if signal.getsignal(number) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, ending)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    file = wrapper.open_recording(place_for(folder, command, bool(args.output)), node)
    try:
        agent = wrapper.start_agent(file, agent_settings(args))
    except MlprobeError:
        file.discard()
        raise
    agent.tell(brief | {"started_at": time.time(), "origin": time.monotonic()})
    deadline = time.monotonic() + (args.duration or math.inf)
    until = f"for {args.duration:g} s" if args.duration else "until the job ends"
    say(f"recording into {folder} {until}. Ctrl-C stops the recording, and not the job.")
    while time.monotonic() < deadline and not agent.has_ended():
        if not any(map(_is_running, processes)) or relay.arrives(ending, _LOOK_S):
            break
    finished = agent.finish()
    scratch.sweep()  # an agent that was killed has left its folders
    if not (recording := file.keep()):
        return 2
    signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
    settle_folder(args, folder)
    if "report" not in args.without:
        closing.report_on(recording.parent, recording)
    return 0 if finished else 2
