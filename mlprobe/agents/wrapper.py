"""Runs the job as if we were not there, with an agent beside it.

The agent is a separate process, so that nothing that happens to it can reach the job.
"""

import contextlib
import errno
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from mlprobe.agents import linux, relay, spark_setup, yama
from mlprobe.agents.connection import Hosts
from mlprobe.agents.sensors import sockdiag
from mlprobe.errors import say
from mlprobe.recording.schema import SUFFIX

# The agent needs a fraction of a second. This is for one that hangs on a dead file system.
_AGENT_FINISH_S = 10


@dataclass
class Outcome:
    exit_code: int  # negative for a signal
    recording: Path | None  # None if there is nothing to report on


def run_job(
    command: list[str],
    folder: Path,
    job_id: str | None,
    hook: bool = True,
    additions: dict[str, str] | None = None,
    cgroup: str = "",
    settings: dict[str, Any] | None = None,
    hosts: Hosts | None = None,
) -> Outcome:
    """Run and record the command. Signals stay blocked afterwards: end with `relay.exit_like`.

    The lab gives `additions` to the job's environment, and a `cgroup` for the job alone.
    `settings` go to every agent, here and on the `hosts`.
    """
    inherited = [int(name) for name in os.listdir("/proc/self/fd")]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    placeholders = _fill_closed_streams()
    inherited = [fd for fd in inherited if fd not in placeholders and _is_open(fd)]
    # Orphans of the job become our children, and so stay where the agent can find them.
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)

    node = socket.gethostname()
    recording = recording_path(folder, node)
    agent = start_agent(packets=bool(settings and settings.get("packets")))
    courier = None
    signals = relay.Relay()

    environment = _original_environment() | (additions or {})
    tracer = agent.pid if agent and hook and yama.ptrace_scope() == 1 else None
    spark_log = None
    if agent and hook:
        with contextlib.suppress(OSError, ValueError):  # the job matters more than its stages
            spark_log = spark_setup.prepare_event_log(command, environment)
    brief: dict[str, Any] = {"started_at": time.time(), "origin": time.monotonic()}
    failure, report_failure = os.pipe()
    if (job := os.fork()) == 0:
        _become_job(command, environment, cgroup, tracer, mask, on_child, report_failure)
    os.close(report_failure)
    if why := os.read(failure, 1024):
        say(f"cannot run {command[0]}: {why.decode()}")
        if spark_log:
            os.rmdir(spark_log)
    else:
        brief |= {"command": command, "job_id": job_id}
        brief |= {"wrapper": os.getpid(), "settings": settings or {}}
        here = {"path": str(recording), "node": node, "job": job, "spark_log": spark_log}
        tell(agent, brief | here)
        if hosts:
            courier = _start("courier", "the other hosts go unrecorded")
            tell(courier, brief | {"hosts": asdict(hosts), "folder": str(folder)})
    _let_go(inherited)

    exit_code, agent_code = signals.wait(job, agent.pid if agent else None)
    if courier and courier.stdin:
        courier.stdin.close()  # the other hosts wind up while this one does
    if agent and agent_code is None:
        if not why:
            tell(agent, {"exit_code": exit_code, "ended": time.monotonic()})
        agent_code = finish(agent)
    if courier:
        finish(courier)
    if agent_code is not None and agent_code < 0:
        say(
            f"the agent was ended by signal {-agent_code}, so the recording stops early."
            " The job was not touched."
        )
    return Outcome(exit_code, recording if os.path.isfile(recording) else None)


def recording_path(folder: Path, node: str) -> Path:
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    return folder / f"{file_name(node)}-{stamp}{SUFFIX}"


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[:64]


def _fill_closed_streams() -> list[int]:
    """Keep our own descriptors off 0, 1 and 2. The fillers close on exec, so the job sees none."""
    return [os.open(os.devnull, os.O_RDWR) for fd in range(3) if not _is_open(fd)]


def _is_open(fd: int) -> bool:
    return os.path.lexists(f"/proc/self/fd/{fd}")


def _original_environment() -> dict[str, str]:
    """The environment as we were given it: in the C locale, Python adds LC_CTYPE to its own."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def start_agent(piped: bool = False, packets: bool = False) -> "subprocess.Popen[bytes] | None":
    """A `piped` agent hands its recording to us."""
    # Subscribing now catches the connections that close before the agent has loaded.
    channels = [sockdiag.subscribe_to_closings()]
    if packets:
        from mlprobe.agents.sensors import packet_ring

        with contextlib.suppress(OSError):  # the agent tries again, and says why it cannot
            channels.append(packet_ring.open_channel())
    with contextlib.ExitStack() as stack:
        passed = [stack.enter_context(channel).fileno() for channel in channels if channel]
        return _start("agent", "the job runs unrecorded", passed, piped)


def _start(
    module: str, if_not: str, passed: Sequence[int] = (), piped: bool = False
) -> "subprocess.Popen[bytes] | None":
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"mlprobe.agents.{module}", *map(str, passed)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if piped else subprocess.DEVNULL,
            bufsize=0,
            pass_fds=passed,
            start_new_session=True,
        )
    except OSError as error:
        say(f"cannot start the {module} ({error.strerror}), so {if_not}.")
        return None


def _become_job(
    command: list[str],
    environment: dict[str, str],
    cgroup: str,
    tracer: int | None,
    mask: Iterable[int],
    on_child: Any,
    report_failure: int,
) -> NoReturn:
    status = 126
    try:
        if cgroup:
            Path(cgroup, "cgroup.procs").write_text("0")
        if tracer:
            linux.prctl(linux.PR_SET_PTRACER, tracer)
            environment = yama.with_hook(environment, tracer)
        signal.signal(signal.SIGCHLD, on_child)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            os.execvpe(command[0], command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script without `#!`, which a shell would run itself.
            os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *command], environment)
    except (FileNotFoundError, ValueError):
        status = 127
        os.write(report_failure, b"command not found")
    except OSError as error:
        os.write(report_failure, str(error.strerror).encode())
    finally:
        os._exit(status)


def _let_go(descriptors: list[int]) -> None:
    """Drop our copies, so that when the job closes a pipe, its other end finds out."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in descriptors:
        if fd != 2:
            os.dup2(null, fd)
    os.close(null)


def tell(agent: "subprocess.Popen[bytes] | None", message: dict[str, Any]) -> None:
    if agent and agent.stdin:
        with contextlib.suppress(OSError):  # it has died, which is reported at the end
            agent.stdin.write(json.dumps(message).encode() + b"\n")


def finish(agent: "subprocess.Popen[bytes]") -> int:
    if agent.stdin:
        agent.stdin.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        return agent.wait(_AGENT_FINISH_S)
    agent.kill()
    return -signal.SIGKILL
