"""JVM stacks, through Flight Recorder."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from mlprobe.agents.sensors import jfr
from mlprobe.agents.sensors.hotspot import Jvm
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.threads import Threads
from mlprobe.agents.sensors.tree import Process, Tree
from mlprobe.agents.wall_clock import WallClock
from mlprobe.recording.writer import Writer

# Starting Flight Recorder costs a JVM about a second of CPU, so passing ones are left alone, and so
# are the ones that only start others.
_MIN_AGE_US = 2_000_000
_ONLY_STARTS_OTHERS = re.compile(
    r"org\.apache\.spark\.(launcher|deploy\.(master|worker|history))\."
)
_SETTINGS = Path(__file__).with_name("samples.jfc")
# The default of 64 cuts off the shuffle that lies beneath deep serialization.
_STACK_DEPTH = 192
# A JVM aborts if Flight Recorder cannot write, so it is stopped well before the disk is full.
_FREE_BYTES = 512 << 20
_READ_EVERY_US = 4_000_000
_STOP_S = 3.0
_FALLBACK = "Thread names and Spark's event log stand in for its stacks."


@dataclass
class _Target:
    process: Process
    thread_serials: dict[int, int]
    # A conversation with the JVM, which goes on a little at each tick.
    talk: Generator[None, None, None] | None = None
    recording: bool = False
    repository: Path | None = None
    chunks: dict[str, jfr.Chunk] = field(default_factory=dict)
    # A chunk reads the wall clock once, as it begins, and counts steadily from there.
    origins_us: dict[str, int] = field(default_factory=dict)


class JvmStacks(Sensor):
    name = "jvm_stacks"

    def __init__(
        self, writer: Writer, tree: Tree, threads: Threads, table: StackTable, wall: WallClock
    ) -> None:
        super().__init__(writer)
        self._wall = wall
        self._tree = tree
        self._threads = threads
        self._table = table
        self._targets: dict[Process, _Target] = {}
        self._read_us = 0
        self._started_any = False
        self._label = f"mlprobe-{os.getpid()}"

    def tick(self, t_us: int) -> None:
        for target in self._targets.values():
            if target.talk:
                self._advance(target)

    def survey(self, t_us: int) -> None:
        for process in self._tree.processes.values():
            if process not in self._targets and _is_worth_attaching(t_us, process):
                target = self._targets[process] = _Target(process, self._threads.serials(process))
                target.talk = self._start(target)
        if due := t_us - self._read_us >= _READ_EVERY_US:
            self._read_us = t_us
        for target in list(self._targets.values()):
            self._watch_repository(target)
            if due or not target.process.alive:
                self._read(target)
            if not target.process.alive:
                del self._targets[target.process]
                for chunk in target.chunks.values():
                    chunk.close()

    def finish(self, t_us: int) -> None:
        """A JVM that outlives the job is left as it was found."""
        for target in self._targets.values():
            if target.process.alive:
                target.talk = self._wind_up(target, target.talk)
        deadline = time.monotonic() + _STOP_S
        while any(t.talk for t in self._targets.values()) and time.monotonic() < deadline:
            self._tree.refresh(t_us)
            self.tick(t_us)
            time.sleep(0.01)
        for target in self._targets.values():
            self._read(target)

    def _advance(self, target: _Target) -> None:
        assert target.talk
        try:
            next(target.talk)
            if target.process.alive:
                return
        except StopIteration:
            pass
        except (Unavailable, OSError, psutil.Error) as error:
            if not target.recording and psutil.pid_exists(target.process.pid):
                state = "partial" if self._started_any else "off"
                self.report(state, f"A JVM gave no stacks. {error} {_FALLBACK}")
        target.talk.close()
        target.talk = None

    def _start(self, target: _Target) -> Generator[None, None, None]:
        jvm = Jvm(target.process.pid)
        temporary = [
            a.partition("=")[2] for a in target.process.command if a.startswith("-Djava.io.tmpdir=")
        ]
        if (
            _free_bytes(Path(f"/proc/{target.process.pid}/cwd", *temporary[-1:] or ["/tmp"]))
            < _FREE_BYTES
        ):
            raise Unavailable("Its temporary folder is nearly full. Free some space there.")
        yield from jvm.open_socket()
        yield from jvm.command(f"JFR.configure stackdepth={_STACK_DEPTH}")
        said = yield from jvm.command(
            f'JFR.start name={self._label} settings="{_SETTINGS}" maxsize=32m'
        )
        if "Started recording" not in said:
            reason = said.strip().partition("\n")[0]
            raise Unavailable(f"Flight Recorder did not start ({reason}). A full JDK has it.")
        target.recording = self._started_any = True
        self.delivered()
        said = yield from jvm.command("JFR.configure")
        if found := re.search(r"Repository path: (/.*)", said):
            target.repository = jvm.root / found[1].lstrip("/")

    def _wind_up(
        self, target: _Target, under_way: Generator[None, None, None] | None
    ) -> Generator[None, None, None]:
        yield from under_way or ()  # a start that has been asked for cannot be called off
        if target.recording:
            yield from self._stop(target)

    def _stop(self, target: _Target) -> Generator[None, None, None]:
        yield from Jvm(target.process.pid).command(f"JFR.stop name={self._label}")
        target.recording = False

    def _watch_repository(self, target: _Target) -> None:
        if not (target.recording and target.repository):
            return
        with contextlib.suppress(OSError):  # the JVM is exiting
            # Names start with the time, so that older chunks sort first.
            newest = max(target.chunks, default="")
            for path in target.repository.iterdir():
                if path.stem > newest:
                    target.chunks[path.stem] = jfr.Chunk(path)
                    target.origins_us[path.stem] = self._wall.origin_us()
            if not target.talk and _free_bytes(target.repository) < _FREE_BYTES:
                self.report(
                    "partial", f"Flight Recorder was stopped: the disk is nearly full. {_FALLBACK}"
                )
                target.talk = self._stop(target)

    def _read(self, target: _Target) -> None:
        for name, chunk in sorted(target.chunks.items()):
            for sample in [] if chunk.finished else chunk.new_samples():
                if (thread := target.thread_serials.get(sample.tid)) is not None:
                    stack = self._table.serial(target.process, sample.frames)
                    t_us = sample.unix_us - target.origins_us[name]
                    self.writer.add("jvm_samples", t_us, thread, int(sample.native), stack)
            if chunk.finished and name != max(target.chunks):
                target.chunks.pop(name).close()
                del target.origins_us[name]


def _is_worth_attaching(t_us: int, process: Process) -> bool:
    return (
        os.path.basename(process.executable) == "java"
        and t_us - process.image_us >= _MIN_AGE_US
        and not any(map(_ONLY_STARTS_OTHERS.match, process.command))
    )


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(path).free
