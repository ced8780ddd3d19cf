"""Runs the job as if we were not there, with an agent beside it.

If anything fails before the job starts, this process becomes the job. Once it has started, nothing
that fails here may keep its status from the caller.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from mlprobe.agents.hosts.connection import Hosts
from mlprobe.agents.kernel import headroom, linux, oom_group
from mlprobe.agents.launch import relay, sidecar, spark_setup, yama
from mlprobe.agents.launch.job import Job
from mlprobe.agents.launch.job_ending import JobEnding
from mlprobe.agents.launch.sidecar import Sidecar
from mlprobe.agents.recording_file import RecordingFile
from mlprobe.agents.sensors.jvm import markers, scratch
from mlprobe.agents.sensors.network import sockdiag
from mlprobe.errors import MlprobeError, cause_of, say

# The agent, the witness and the job itself, and some for the job's first burst: the agent needs a
# moment to load before it can watch for one.
_TASKS_TO_START = 3 + 13
_NEED_THE_HOOK = {"python_stacks", "python_gc", "steps"}


@dataclass
class Outcome:
    exit_code: int  # negative for a signal
    recording: Path | None  # None if there is nothing to report on


class Follower(Protocol):
    """A process that reads the recording while it grows, and to its very end."""

    sidecar: Sidecar | None

    def start(self, recording: RecordingFile) -> None: ...

    def end(self, exit_code: int) -> None: ...


def run_job(
    job: Job,
    folder: Path,
    job_id: str | None,
    settings: dict[str, Any] | None = None,
    hosts: Hosts | None = None,
    view: AbstractContextManager[None] | None = None,
    follower: Follower | None = None,
) -> Outcome:
    """Run and record the job. Signals stay blocked afterwards: end with `relay.exit_like`.

    `settings` go to every agent, here and on the `hosts`. The `view` is open while the job runs.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    run = _Run(job, folder, settings or {}, follower)
    try:
        run.start(view)
    except Exception as error:
        with _whatever_happens():
            run.undo()
        job.run_unrecorded(cause_of(error))
    with _whatever_happens():
        run.brief(job_id, hosts)
    outcome = Outcome(run.wait(), None)
    with _whatever_happens():
        outcome.recording = run.finish(outcome.exit_code)
    return outcome


@contextlib.contextmanager
def _whatever_happens() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"{cause_of(error)}. The job was not touched, but its recording may be short.")


class _Run:
    def __init__(
        self, job: Job, folder: Path, settings: dict[str, Any], follower: Follower | None
    ) -> None:
        self._job, self._folder, self._settings, self._follower = job, folder, settings, follower
        self._without = set(settings.get("without", ()))
        self._node = socket.gethostname()
        self._until_the_end = ExitStack()
        self._if_it_never_starts = ExitStack()

    def start(self, view: AbstractContextManager[None] | None) -> None:
        headroom.prove_tasks(_TASKS_TO_START)
        if oom_group.OomGroup().spare_bytes() < 0:
            raise MlprobeError(oom_group.SHORTAGE)
        listed = [int(name) for name in os.listdir("/proc/self/fd")]
        self._inherited = [fd for fd in listed if _is_open(fd) and os.get_inheritable(fd)]
        for fd in range(3):  # keep our own off these. The fillers close on exec.
            if not _is_open(fd):
                os.open(os.devnull, os.O_RDWR)
        self._file = open_recording(self._folder, self._node)
        self._if_it_never_starts.callback(self._file.discard)
        self._aftermath = JobEnding()
        self._agent = start_agent(self._file, self._settings)
        self._if_it_never_starts.callback(self._agent.dismiss)
        self._relay = relay.Relay(with_witness="witness" not in self._without)
        self._until_the_end.callback(self._relay.dismiss_witness)
        if view:
            self._until_the_end.enter_context(view)

        environment, hooked = dict(self._job.environment), False
        if "hook" not in self._without:
            hooked = bool(_NEED_THE_HOOK - self._without) and yama.ptrace_scope() == 1
            if "spark_event_log" not in self._without:
                self._ask_for_spark_log(environment)
        self._fork(yama.with_hook(environment, self._agent.pid) if hooked else environment, hooked)

    def _ask_for_spark_log(self, environment: dict[str, str]) -> None:
        with contextlib.suppress(Exception):  # the job matters more than its stages
            spark_setup.prepare_event_log(self._job.command, environment, self._agent.pid)

    def _fork(self, environment: dict[str, str], hooked: bool) -> None:
        self._failure, failed = os.pipe()
        # Orphans of the job become our children, and so stay where the agent can find them.
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        self._if_it_never_starts.callback(linux.prctl, linux.PR_SET_CHILD_SUBREAPER, 0)
        self._began = {"started_at": time.time(), "origin": time.monotonic()}
        self._relay.expect_job()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                if hooked:
                    linux.prctl(linux.PR_SET_PTRACER, self._agent.pid)
            finally:
                self._job.become(environment, failed)
        os.close(failed)

    def undo(self) -> None:
        with self._if_it_never_starts:
            self._until_the_end.close()
        signal.sigtimedwait({signal.SIGCHLD}, 0)  # of children that the job never had

    def brief(self, job_id: str | None, hosts: Hosts | None) -> None:
        if os.read(self._failure, 1):
            self.undo()
            return
        _let_go(self._inherited)
        brief: dict[str, Any] = self._began | {"command": self._job.command, "job_id": job_id}
        brief |= {"wrapper": os.getpid(), "settings": self._settings}
        here = {"node": self._node, "job": self._pid}
        self._agent.tell(brief | here)
        if hosts:
            _start_courier(brief | {"hosts": asdict(hosts), "folder": str(self._folder)})
        if self._follower:
            self._follower.start(self._file)

    def wait(self) -> int:
        self._sidecars = [self._agent, *(s for s in Sidecar.running.values() if s != self._agent)]
        try:
            exit_code = self._relay.wait(self._pid, self._child_changed)
            if self._settings.get("hurries", True):
                relay.keep_pending(self._relay.received)
            return exit_code
        except Exception as error:
            say(f"{cause_of(error)}. From here, send signals to the job itself: pid {self._pid}.")
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def _child_changed(self, pid: int, status: int) -> None:
        with _whatever_happens():
            if child := Sidecar.running.get(pid):
                child.changed(status)
                if child is self._agent and child.exit_code == sidecar.NO_ROOM:
                    self._relay.dismiss_witness()

    def finish(self, exit_code: int) -> Path | None:
        self._agent.tell({"exit_code": exit_code, "ended": time.monotonic()})
        last = self._follower.sidecar if self._follower else None
        children = [child for child in Sidecar.running.values() if child is not last]
        for child in children:
            child.wind_up()  # the other hosts do so while this one does
        self._until_the_end.close()
        for child in children:
            child.finish()
        if "memory" not in self._without:
            with _whatever_happens():
                self._aftermath.record(self._file, self._began["origin"], exit_code, self._sidecars)
        if self._follower:
            with _whatever_happens():
                self._follower.end(exit_code)
        scratch.sweep()  # an agent that was killed has left its folders
        if (self._agent.exit_code or 0) < 0:
            markers.remove_stale(self._began["started_at"])
        return self._file.keep()


def open_recording(folder: Path, node: str) -> RecordingFile:
    """Before the job starts, so that no file appears while it clears or makes the same folder."""
    try:
        file = RecordingFile.create(folder, node)
    except OSError as error:
        raise MlprobeError(f"cannot write to {folder}: {error.strerror}") from None
    if file.crowds_the_disk():
        file.discard()
        raise MlprobeError(f"the disk of {folder} is nearly full (choose another with -o)")
    return file


def start_agent(file: RecordingFile | None, settings: dict[str, Any]) -> Sidecar:
    """Without a file, the agent hands its recording to us."""
    # Subscribing now catches the connections that close before the agent has loaded.
    channels = [sockdiag.subscribe_to_closings()]
    if settings.get("packets"):
        from mlprobe.agents.sensors.network import packet_ring

        with contextlib.suppress(OSError):  # the agent tries again, and says why it cannot
            channels.append(packet_ring.open_channel())
    with ExitStack() as stack:
        passed = [stack.enter_context(channel).fileno() for channel in channels if channel]
        place = [os.path.join(".", file.path), file.descriptor] if file else ["-", 1]
        try:
            return Sidecar(
                *("agent", "the recording stops early", "mlprobe.agents.agent"),
                arguments=[*place, *passed],
                passed=[*passed, file.descriptor] if file else passed,
                piped=not file,
            )
        except OSError as error:
            raise MlprobeError(f"cannot start the agent: {error.strerror}") from None


def _start_courier(brief: dict[str, Any]) -> None:
    loss = "the other hosts go unrecorded"
    # For each host: ssh, and the thread in which Python 3.11 waits for it.
    if (tasks := headroom.tasks(os.getpid())).spare < 1 + 2 * len(brief["hosts"]["names"]):
        say(f"{tasks}, so {loss}. The job may need the rest.")
    else:
        Sidecar("link to the other hosts", loss, "mlprobe.agents.hosts.collector").tell(brief)


def _is_open(fd: int) -> bool:
    return os.path.lexists(f"/proc/self/fd/{fd}")


def _let_go(descriptors: Sequence[int]) -> None:
    """Drop our copies, so that when the job closes a pipe, its other end finds out."""
    for fd in descriptors:
        if fd > 2:
            os.close(fd)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1):
        os.dup2(null, fd)
    os.close(null)
