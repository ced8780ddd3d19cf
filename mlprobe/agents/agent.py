"""The sampling loop. The wrapper starts it, and briefs it in JSON lines on standard input."""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from mlprobe.agents import linux, relay
from mlprobe.agents.budget import DEFAULT_PERCENT, Budget
from mlprobe.agents.scopes import scope_of
from mlprobe.agents.secrets import mask_command
from mlprobe.agents.sensors.cgroup import Cgroup
from mlprobe.agents.sensors.flows import Flows
from mlprobe.agents.sensors.gpu import Gpu
from mlprobe.agents.sensors.holdings import Holdings
from mlprobe.agents.sensors.host import Host
from mlprobe.agents.sensors.jvm_stacks import JvmStacks
from mlprobe.agents.sensors.mpi_samples import MpiSamples
from mlprobe.agents.sensors.python_gc import PythonGc
from mlprobe.agents.sensors.python_stacks import PythonStacks
from mlprobe.agents.sensors.rdma import Rdma
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.spark_log import SparkLog
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.threads import Threads
from mlprobe.agents.sensors.tree import Tree
from mlprobe.agents.wall_clock import WallClock
from mlprobe.errors import say
from mlprobe.recording.header import Header
from mlprobe.recording.writer import Writer

_SURVEY_US = 1_000_000


class Agent:
    def __init__(self, brief: dict[str, Any], channels: dict[int, socket.socket]) -> None:
        """`channels` were opened before the job began, and go by their address family."""
        closings = channels.get(socket.AF_NETLINK)
        self._origin = brief["origin"]
        self._writer = writer = Writer(_destination(brief), _header(brief), self._origin)
        wall = WallClock(writer.now_us)
        self._budget = Budget(brief.get("settings", {}).get("budget", DEFAULT_PERCENT))
        self._tree = tree = Tree(writer, scope_of(brief), self._budget)
        spark_log = brief.get("spark_log")
        threads = Threads(writer, tree, self._budget)
        holdings = Holdings(writer, tree)
        stacks = StackTable(writer)
        # Threads and flows come together, because the two must describe the same instant.
        self._sensors: list[Sensor] = [
            tree,
            threads,
            Flows(writer, tree, holdings, closings, self._budget),
            PythonGc(writer, tree),
            holdings,
            Host(writer),
            Cgroup(writer, brief.get("job") or os.getpid()),
            Gpu(writer, holdings),
            Rdma(writer, tree),
            PythonStacks(writer, tree, threads, stacks, self._budget),
            MpiSamples(writer, tree, threads, stacks),
            SparkLog(writer, tree, holdings, Path(spark_log) if spark_log else None, wall),
            JvmStacks(writer, tree, threads, stacks, wall),
        ]
        if brief.get("settings", {}).get("packets"):
            from mlprobe.agents.sensors.packets import Packets

            tap = channels.get(socket.AF_PACKET)
            self._sensors.append(Packets(writer, tree, holdings, self._budget, tap))

    def record(self) -> None:
        self._each(lambda sensor: sensor.start())
        wrapper = [sys.stdin]
        next_survey_us = 0
        # If the wrapper is killed the job lives on, and so do we.
        while wrapper or self._tree.job_alive:
            t_us = self._writer.now_us()
            self._writer.add("ticks", t_us)
            self._each(lambda sensor, t_us=t_us: sensor.tick(t_us))
            if t_us >= next_survey_us:
                next_survey_us = t_us + _SURVEY_US
                self._survey(t_us)
                self._writer.flush(t_us)
            if select.select(wrapper, [], [], self._budget.pause_s())[0]:
                if ending := _read_message():
                    ended_us = int((ending["ended"] - self._origin) * 1e6)
                    self._writer.add("outcome", ended_us, ending["exit_code"])
                    break
                wrapper = []
        t_us = self._writer.now_us()
        self._each(lambda sensor: sensor.finish(t_us))
        self._each(_settle)
        self._record_cost(t_us)
        self._writer.close(t_us)

    def let_go(self) -> None:
        """After a failure, leave processes that are not ours as they were found."""
        if self._tree.scope.joins_late:
            with contextlib.suppress(Exception):
                self._each(lambda sensor: sensor.finish(self._writer.now_us()))

    def _survey(self, t_us: int) -> None:
        self._each(lambda sensor: sensor.survey(t_us))
        self._budget.adapt(t_us, time.process_time())
        self._record_cost(t_us)

    def _record_cost(self, t_us: int) -> None:
        samplers = resource.getrusage(resource.RUSAGE_CHILDREN)
        samplers_us = int((samplers.ru_utime + samplers.ru_stime) * 1e6)
        self._writer.add("cost", t_us, time.process_time_ns() // 1000, samplers_us)

    def _each(self, action: Callable[..., None]) -> None:
        """Call every sensor. One that fails is switched off, and the rest carry on."""
        for sensor in self._sensors[:]:
            try:
                action(sensor)
            except Unavailable as error:
                sensor.fell_short(str(error))
                self._sensors.remove(sensor)
            except Exception as error:
                if sensor is self._tree:
                    raise
                sensor.fell_short(f"It failed and was switched off: {error!r}")
                say(f"the {sensor.name} sensor failed ({error!r}); recording goes on without it.")
                self._sensors.remove(sensor)


def _settle(sensor: Sensor) -> None:
    if shortfall := sensor.shortfall():
        sensor.fell_short(shortfall)


def _destination(brief: dict[str, Any]) -> Path | BinaryIO:
    if "path" not in brief:  # on a host of --hosts
        return sys.stdout.buffer
    path = Path(brief["path"])
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _header(brief: dict[str, Any]) -> Header:
    addresses = [
        address.address.partition("%")[0]
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]
    return Header(
        node=brief["node"],
        started_at=brief["started_at"],
        command=mask_command(brief["command"]),
        job_id=brief["job_id"],
        cores=os.cpu_count() or 0,
        memory_bytes=psutil.virtual_memory().total,
        kernel=os.uname().release,
        addresses=addresses,
        machine=_machine(),
        reached_as=brief.get("host", ""),
    )


def _machine() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:
        return ""


def _read_message() -> dict[str, Any] | None:
    # Unbuffered, or `select` would miss a second line that was read along with the first.
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        line = pipe.readline()
    return json.loads(line) if line.endswith(b"\n") else None


def main() -> None:
    # Schedulers signal every process of a job. We stay to record how the job takes it.
    for number in relay.RELAYED:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    linux.allow_most_files()  # we hold files open for each thread
    channels = [socket.socket(fileno=int(fd)) for fd in sys.argv[1:]]
    if not (brief := _read_message()):
        return
    agent = None
    try:
        agent = Agent(brief, {channel.family: channel for channel in channels})
        agent.record()
    except Exception as error:
        cause = (
            f"cannot write to {Path(brief['path']).parent}: {error.strerror}"
            if isinstance(error, OSError) and "path" in brief
            else f"the agent failed: {error!r}"
        )
        say(f"{cause}. The job runs on, unrecorded from here.")
        if agent:
            agent.let_go()
        os._exit(1)  # without another try at the buffered write


if __name__ == "__main__":
    main()
