"""JVM stacks, through Flight Recorder."""

import contextlib
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from mlprobe.agents.budget import Budget
from mlprobe.agents.sensors.jvm import jfr, scratch
from mlprobe.agents.sensors.jvm.flight_recorder import KIND, FlightRecorder
from mlprobe.agents.sensors.jvm.hotspot import Talk
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.system.threads import Threads
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.agents.wall_clock import WallClock
from mlprobe.recording.writer import Writer

# Starting Flight Recorder costs a JVM about a second of CPU, so passing ones are left alone, and so
# are the ones that only start others.
_MIN_AGE_US = 1_500_000
_ONLY_STARTS_OTHERS = re.compile(
    r"org\.apache\.spark\.(launcher|deploy\.(master|worker|history))\."
)
_READ_EVERY_US = 4_000_000
_STOP_S = 3.0
_ITS_THREADS = "JFR "
# CPU that no sample stands for is a loss once it is more than starting Flight Recorder takes, and
# more than this part of what the JVM used.
_UNSAMPLED_US, _UNSAMPLED_PART = 3_000_000, 0.1
# An obstacle that lasts this long is more than a JVM's slow start.
_OBSTACLE_US = 5_000_000
_NONE = "No JVM gave stacks."
_FALLBACK = "Thread names and Spark's event log stand in for the stacks."


@dataclass
class _Target:
    process: Process
    thread_serials: dict[int, int]
    first_cpu_us: int
    sampled_cpu_us: int  # its CPU time when samples last arrived
    recorder: FlightRecorder | None = None
    talk: Talk[None] | None = None  # it goes on a little at each tick
    obstacle: str = ""
    obstacle_us: int = 0
    has_samples: bool = False
    given_up: bool = False
    # A chunk reads the wall clock once, as it begins, and counts steadily from there.
    origins_us: dict[jfr.Chunk, int] = field(default_factory=dict)
    # In a pid namespace of its own: our ids of its threads, by its ids.
    tids: dict[int, int] = field(default_factory=dict)
    tids_tried: int = 0
    recorder_us: int = 0  # the CPU time of Flight Recorder's own threads


class JvmStacks(Sensor):
    name = "jvm_stacks"

    def __init__(
        self,
        writer: Writer,
        tree: Tree,
        threads: Threads,
        table: StackTable,
        wall: WallClock,
        budget: Budget,
    ) -> None:
        super().__init__(writer)
        self._wall = wall
        self._budget = budget
        self._tree = tree
        self._threads = threads
        self._table = table
        self._targets: dict[Process, _Target] = {}
        self._read_us = 0
        self._losses: dict[str, None] = {}

    def tick(self, t_us: int) -> None:
        for target in list(self._targets.values()):
            if not target.process.alive:
                self._let_go(target)
            elif target.talk:
                self._map_tids(target)
                self._advance(target)

    def survey(self, t_us: int) -> None:
        for process in self._tree.processes.values():
            if process not in self._targets and _is_worth_attaching(t_us, process):
                cpu_us = process.stat.cpu_us
                target = _Target(process, self._threads.serials(process), cpu_us, cpu_us)
                target.talk = self._record(target)
                self._targets[process] = target
                self._advance(target)
        for target in self._targets.values():
            self._charge(target)
        if t_us - self._read_us >= _READ_EVERY_US:
            self._read_us = t_us
            for target in self._targets.values():
                self._read(target)

    def finish(self, t_us: int) -> None:
        """A JVM that outlives the recording is left as it was found."""
        for target in self._targets.values():
            if target.recorder:
                target.recorder.stop()
            else:
                target.talk = None
        deadline = time.monotonic() + _STOP_S
        while any(t.talk for t in self._targets.values()) and time.monotonic() < deadline:
            self._tree.refresh(t_us)
            self.tick(t_us)
            time.sleep(0.01)
        for target in list(self._targets.values()):
            self._let_go(target)
        scratch.sweep(KIND)

    def shortfall(self) -> str | None:
        if not self._losses:
            return None
        return _FALLBACK if self.has_delivered else " ".join([_NONE, *self._losses, _FALLBACK])

    def _charge(self, target: _Target) -> None:
        """What Flight Recorder uses, the agent must save."""
        recorder_us = self._threads.run_us_of_named(target.process, _ITS_THREADS)
        if target.has_samples:
            self._budget.flight_recorder_s += max(recorder_us - target.recorder_us, 0) / 1e6
        target.recorder_us = recorder_us

    def _record(self, target: _Target) -> Talk[None]:
        def follow(path: Path) -> None:
            target.origins_us[jfr.Chunk(path)] = self._wall.origin_us()

        target.recorder = FlightRecorder(target.process.pid, follow, self._budget.is_raised)
        yield from target.recorder.run()

    def _advance(self, target: _Target) -> None:
        assert target.talk
        try:
            if why := next(target.talk):
                self._meet_obstacle(target, why)
            return
        except StopIteration:
            pass
        except Unavailable as error:
            if not _is_ending(target.process):
                self._lose(target, str(error))
        except (OSError, psutil.Error) as error:
            if not _is_ending(target.process):
                cause = getattr(error, "strerror", None) or type(error).__name__
                target.obstacle = f"It could not be reached ({cause})."
        target.talk = None

    def _meet_obstacle(self, target: _Target, why: str) -> None:
        now_us = self.writer.now_us()
        if why != target.obstacle:
            target.obstacle, target.obstacle_us = why, now_us
        if now_us - target.obstacle_us >= _OBSTACLE_US and not target.has_samples:
            self._say(why)

    def _lose(self, target: _Target, why: str) -> None:
        self._read(target)
        self._say(why)
        target.given_up = True

    def _say(self, why: str) -> None:
        """It is `partial` for now, since another JVM may yet give stacks."""
        self._losses[why] = None
        self.report("partial", f"A JVM's stacks are missing, in whole or part. {why}")

    def _let_go(self, target: _Target) -> None:
        self._read(target)
        if not target.given_up and (why := _why_unsampled(target)):
            self._lose(target, why)
        if target.talk:
            target.talk.close()
        for chunk in target.origins_us:
            chunk.close()
        if target.recorder:
            target.recorder.close(ended=not target.process.alive)
        del self._targets[target.process]

    def _map_tids(self, target: _Target) -> None:
        recorder, serials = target.recorder, target.thread_serials
        if recorder and recorder.jvm.has_own_pids and len(serials) > target.tids_tried:
            for tid in list(serials)[target.tids_tried :]:
                with contextlib.suppress(OSError):  # it has ended
                    target.tids[recorder.jvm.inner_tid(tid)] = tid
            target.tids_tried = len(serials)

    def _read(self, target: _Target) -> None:
        for chunk, origin_us in list(target.origins_us.items()):
            for sample in chunk.new_samples():
                tid = target.tids.get(sample.tid, -1) if target.tids else sample.tid
                if (thread := target.thread_serials.get(tid)) is not None:
                    stack = self._table.serial(target.process, sample.frames)
                    t_us = sample.unix_us - origin_us
                    self.writer.add("jvm_samples", t_us, thread, int(sample.native), stack)
                    target.has_samples, target.sampled_cpu_us = True, target.process.stat.cpu_us
                    target.obstacle = ""
                    self.delivered()
            if chunk.finished:
                chunk.close()
                del target.origins_us[chunk]


def _is_worth_attaching(t_us: int, process: Process) -> bool:
    # The kernel hides the executable of another user's process, but not its name.
    return (
        os.path.basename(process.executable or process.stat.name) == "java"
        and t_us - process.image_us >= _MIN_AGE_US
        and not any(map(_ONLY_STARTS_OTHERS.match, process.command))
    )


def _why_unsampled(target: _Target) -> str:
    cpu_us = target.process.stat.cpu_us
    allowed_us = max(_UNSAMPLED_US, _UNSAMPLED_PART * (cpu_us - target.first_cpu_us))
    if cpu_us - target.sampled_cpu_us > allowed_us:
        return target.obstacle or "It went on using CPU, and no samples came."
    return "" if target.has_samples else target.obstacle


def _is_ending(process: Process) -> bool:
    """Its memory goes first, and its limits and files with it, before it shows as a zombie."""
    try:
        return not Path(f"/proc/{process.pid}/cmdline").read_bytes()
    except OSError:
        return True
