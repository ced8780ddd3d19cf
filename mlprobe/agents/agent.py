"""The sampling loop. The wrapper starts it, and briefs it in JSON lines on standard input."""

import contextlib
import errno
import json
import os
import resource
import select
import shlex
import signal
import socket
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from mlprobe.agents import allotment
from mlprobe.agents.budget import DEFAULT_PERCENT, Budget
from mlprobe.agents.kernel import headroom, linux, oom_group
from mlprobe.agents.launch import sidecar
from mlprobe.agents.recording_file import RecordingFile
from mlprobe.agents.scopes import scope_of
from mlprobe.agents.sensors.gpu.gpus import Gpu
from mlprobe.agents.sensors.jvm.jvm_stacks import JvmStacks
from mlprobe.agents.sensors.jvm.spark_log import SparkLog
from mlprobe.agents.sensors.network.flows import Flows
from mlprobe.agents.sensors.network.rdma import Rdma
from mlprobe.agents.sensors.python.python_gc import PythonGc
from mlprobe.agents.sensors.python.python_stacks import PythonStacks
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.steps.counter import Steps
from mlprobe.agents.sensors.system.cgroup import Cgroup
from mlprobe.agents.sensors.system.holdings import Holdings
from mlprobe.agents.sensors.system.host import Host
from mlprobe.agents.sensors.system.memory import Memory
from mlprobe.agents.sensors.system.mpi_samples import MpiSamples
from mlprobe.agents.sensors.system.threads import Threads
from mlprobe.agents.sensors.system.tree import Tree
from mlprobe.agents.sensors.torch.sensor import InsideStep
from mlprobe.agents.survivors import left_working
from mlprobe.agents.wall_clock import WallClock
from mlprobe.errors import cause_of, say
from mlprobe.recording.header import Header
from mlprobe.recording.ranks import rank_of
from mlprobe.recording.schema import LEFT_RUNNING
from mlprobe.recording.writer import Writer

# Ticks come at least every 2.2 s, and a busy machine adds little to that.
_GAP_US = 5_000_000
# Children inherit limits, so the youngest processes show those of the ones that fork.
_YOUNGEST = 16
# A KILL to the whole group reaches the job within this.
_GROUP_KILL_S = 0.05
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE, errno.EROFS)


class _GiveWay(Exception):
    """The job needs what the agent takes up."""

    def __init__(self, why: str, exit_code: int) -> None:
        super().__init__(why)
        self.exit_code = exit_code


class _Itself(Sensor):
    """What befell the agent as a whole."""

    name = "agent"


class Agent:
    def __init__(
        self, brief: dict[str, Any], file: RecordingFile | None, channels: dict[int, socket.socket]
    ) -> None:
        """`channels` were opened before the job began, and go by their address family."""
        closings = channels.get(socket.AF_NETLINK)
        self._origin = brief["origin"]
        self._file = file
        self._tasks = headroom.TaskWatch()
        self._memory = oom_group.OomGroup()
        self._wrapper_pid = brief["wrapper"]
        self._wrapper_is_there = True
        self._heard_the_end = False
        stream = open(os.dup(file.descriptor), "wb") if file else sys.stdout.buffer  # noqa: SIM115
        header = _header(brief)
        self._writer = writer = Writer(stream, header, self._origin)
        self._itself = _Itself(writer)
        wall = WallClock(writer.now_us)
        self._budget = Budget(brief.get("settings", {}).get("budget", DEFAULT_PERCENT))
        self._tree = tree = Tree(writer, scope_of(brief), self._budget)
        threads = Threads(writer, tree, self._budget)
        holdings = Holdings(writer, tree)
        stacks = StackTable(writer, brief.get("cells"))
        inside = InsideStep(writer, tree, stacks)
        self._python_stacks = PythonStacks(writer, tree, threads, stacks, self._budget, inside)
        self._steps = Steps(writer, tree, threads, stacks, inside)
        # Threads and flows come together, because the two must describe the same instant.
        self._sensors: list[Sensor] = [
            tree,
            threads,
            Flows(writer, tree, holdings, closings, self._budget),
            PythonGc(writer, tree),
            holdings,
            Host(writer, header.allotted_cpus),
            Cgroup(writer, tree),
            Memory(writer, tree, self._budget),
            Gpu(writer, holdings, self._budget),
            Rdma(writer, tree),
            self._python_stacks,
            inside,
            inside.native,
            self._steps,
            MpiSamples(writer, tree, threads, stacks),
            SparkLog(writer, tree, holdings, wall),
            JvmStacks(writer, tree, threads, stacks, wall, self._budget),
        ]
        if brief.get("settings", {}).get("packets"):
            from mlprobe.agents.sensors.network.packets import Packets

            tap = channels.get(socket.AF_PACKET)
            self._sensors.append(Packets(writer, tree, holdings, self._budget, tap))
        for sensor in self._sensors[:]:
            if sensor.name in brief.get("settings", {}).get("without", ()):
                sensor.report("off", "It was turned off with --without.")
                self._sensors.remove(sensor)

    def record(self) -> None:
        self._each(lambda sensor: sensor.start())
        if not self._tree.scope.joins_late:
            # The job does not wait for us to load. The kernel's totals cover the time since it
            # began, so the first real tick stands for all of that.
            self._writer.add("ticks", 0)
        t_us = self._writer.now_us()
        next_survey_us = 0
        while self._job_goes_on():
            last_us, t_us = t_us, self._writer.now_us()
            self._writer.add("ticks", t_us)
            self._each(lambda sensor, t_us=t_us: sensor.tick(t_us))
            self._mind_the_gap(last_us, t_us)
            self._mind_the_tasks()
            self._mind_the_memory()
            if t_us >= next_survey_us:
                next_survey_us = t_us + self._budget.survey_us(t_us)
                self._survey(t_us)
                self._flush(t_us)
            if self._rests_to_the_end():
                break
        self._mind_the_gap(t_us, self._writer.now_us())
        if self._heard_the_end:  # after a TERM, the container may be gone before we have wound up
            self._writer.flush(self._writer.now_us())
        t_us = self._wind_up()
        self._note_survivors()
        self._writer.close(t_us)
        self._keep_if_alone()

    def leave_early(self, why: str) -> None:
        """Leave the job's processes as they were found. The recording stays open-ended."""
        with contextlib.suppress(Exception):
            self._itself.report("partial", f"The recording stops early: {why}.")
            self._flush(self._wind_up())
        with contextlib.suppress(Exception):
            self._keep_if_alone()

    def _job_goes_on(self) -> bool:
        # If the wrapper is killed the job lives on, and so do we.
        return self._wrapper_is_there or self._tree.job_alive

    def _rests_to_the_end(self) -> bool:
        """Wait for the next tick, and read the busiest threads' stacks meanwhile."""
        stacks = self._python_stacks
        parts = self._budget.stacks_per_tick if stacks.busiest else 1
        for _ in range(parts - 1):
            if self._hears_the_end(self._budget.pause_s(parts)):
                return True
            if stacks in self._sensors:
                self._each(lambda _: stacks.glance(self._writer.now_us()), only=stacks)
            if self._steps in self._sensors:
                self._each(lambda _: self._steps.glance(self._writer.now_us()), only=self._steps)
        return self._hears_the_end(self._budget.pause_s(parts))

    def _hears_the_end(self, within_s: float) -> bool:
        watched = [0] if self._wrapper_is_there else []
        if not select.select(watched, [], [], within_s)[0]:
            return False
        if ending := _read_message():
            ended_us = int((ending["ended"] - self._origin) * 1e6)
            self._writer.add("outcome", ended_us, ending["exit_code"])
        elif self._tree.job_alive:
            self._say_the_job_lives()
        self._wrapper_is_there = self._heard_the_end = bool(ending)
        return bool(ending)

    def _say_the_job_lives(self) -> None:
        time.sleep(_GROUP_KILL_S)
        self._tree.refresh(self._writer.now_us())
        pid = self._tree.scope.job_pid
        if self._tree.job_alive and signal.SIGKILL not in linux.pending_signals(pid):
            say(
                f"mlprobe itself was killed, but the job still runs, as pid {pid}.",
                f"It is recorded until it ends. To stop it: kill {pid}",
            )

    def _note_survivors(self) -> None:
        if self._tree.scope.joins_late or not (left := left_working(self._tree)):
            return
        pids = " ".join(str(process.pid) for process in left)
        reason = (
            f"The command ended, but the work that it started still runs, as pid {pids}."
            f" To record the rest: mlprobe attach {pids}"
        )
        self._writer.add("sensors", self._writer.now_us(), LEFT_RUNNING, "partial", reason)
        say(reason)

    def _wind_up(self) -> int:
        t_us = self._writer.now_us()
        self._each(lambda sensor: sensor.finish(t_us))
        self._each(_settle)
        self._sensors = []
        self._record_cost(t_us)
        return t_us

    def _keep_if_alone(self) -> None:
        """Do what the wrapper would have done, had it not been killed or had to hurry."""
        if not self._file or os.getppid() == self._wrapper_pid:
            return
        if (path := self._file.keep()) and not self._heard_the_end:
            say(
                "mlprobe itself was killed. The recording is saved:"
                f" mlprobe report {shlex.quote(str(path.parent))}"
            )

    def _mind_the_gap(self, last_us: int, t_us: int) -> None:
        if t_us - last_us > _GAP_US:
            self._itself.report(
                "partial",
                "For some seconds nothing was sampled: the agent was stopped, or got no CPU.",
            )

    def _mind_the_tasks(self) -> None:
        youngest = islice(reversed(self._tree.processes), _YOUNGEST)
        if (tasks := self._tasks.look(youngest)).spare_for_agent < 0:
            raise _GiveWay(f"{tasks}, so the agent gives its own back", sidecar.NO_ROOM)

    def _mind_the_memory(self) -> None:
        if self._memory.spare_bytes() < 0:
            raise _GiveWay(oom_group.SHORTAGE, sidecar.GAVE_UP)

    def _flush(self, t_us: int) -> None:
        if self._file and self._file.crowds_the_disk():
            raise _GiveWay(f"the disk of {self._file.path.parent} is nearly full", sidecar.GAVE_UP)
        self._writer.flush(t_us)

    def _survey(self, t_us: int) -> None:
        self._each(lambda sensor: sensor.survey(t_us))
        self._budget.adapt(t_us, time.process_time())
        self._record_cost(t_us)

    def _record_cost(self, t_us: int) -> None:
        samplers = resource.getrusage(resource.RUSAGE_CHILDREN)
        samplers_us = int((samplers.ru_utime + samplers.ru_stime) * 1e6)
        self._writer.add("cost", t_us, time.process_time_ns() // 1000, samplers_us)

    def _each(self, action: Callable[..., None], only: Sensor | None = None) -> None:
        """Call every sensor. One that fails is switched off, and the rest carry on."""
        for sensor in [only] if only else self._sensors[:]:
            try:
                action(sensor)
            except Unavailable as error:
                sensor.fell_short(str(error))
                self._sensors.remove(sensor)
            except Exception as error:
                if sensor is self._tree:
                    raise
                sensor.fell_short(f"It was switched off: {cause_of(error)}.")
                say(f"recording goes on without the {sensor.name} sensor: {cause_of(error)}.")
                self._sensors.remove(sensor)


def _settle(sensor: Sensor) -> None:
    if shortfall := sensor.shortfall():
        sensor.fell_short(shortfall)


def _header(brief: dict[str, Any]) -> Header:
    addresses = [
        address.address.partition("%")[0]
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]
    # A job that we start gets what we got. What it then pins itself to is its own choice.
    given_to = brief["pids"][0] if "pids" in brief else os.getpid()
    return Header(
        node=brief["node"],
        started_at=brief["started_at"],
        command=brief["command"],
        job_id=brief["job_id"],
        rank=rank_of(os.environ),
        cores=os.cpu_count() or 0,
        memory_bytes=psutil.virtual_memory().total,
        kernel=os.uname().release,
        addresses=addresses,
        machine=_machine(),
        pid_namespace=_namespace("pid"),
        net_namespace=_namespace("net"),
        allotted_cpus=allotment.allotted_cpus(given_to),
        scheduler=allotment.scheduler_of(given_to),
        reached_as=brief.get("host", ""),
        step_loop=brief.get("settings", {}).get("step"),
    )


def _machine() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:
        return ""


def _namespace(kind: str) -> int:
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino
    except OSError:
        return 0


def _read_message() -> dict[str, Any] | None:
    # Unbuffered, or `select` would miss a second line that was read along with the first.
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        line = pipe.readline()
    return json.loads(line) if line.endswith(b"\n") else None


def main() -> None:
    sidecar.settle()
    path, *descriptors = sys.argv[1:]
    file = None if path == "-" else RecordingFile(Path(path), int(descriptors[0]))
    agent = None
    try:
        channels = [socket.socket(fileno=int(fd)) for fd in descriptors[1:]]
        if brief := _read_message():
            # Without an origin, the caller is waiting for us, and the run begins now.
            brief = {"started_at": time.time(), "origin": time.monotonic()} | brief
            agent = Agent(brief, file, {channel.family: channel for channel in channels})
            agent.record()
        elif file:
            file.discard()
    except Exception as error:
        why, exit_code = cause_of(error), sidecar.GAVE_UP
        if isinstance(error, _GiveWay):
            why, exit_code = str(error), error.exit_code
        elif isinstance(error, OSError) and file and error.errno in _WRITE_ERRORS:
            why = f"cannot write to {file.path.parent}: {error.strerror}"
        say(f"{why}. The job runs on, unrecorded from here.")
        if agent:
            agent.leave_early(why)
        os._exit(exit_code)  # without another try at the buffered write


if __name__ == "__main__":
    main()
