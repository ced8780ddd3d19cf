"""Whether a compiled MPI program is in MPI or in its own code.

MPI spins while it waits, so the kernel shows both as work. Each sample becomes a stack of one
frame: `MPI`, or the program or library that was running.
"""

import contextlib
import os
import re
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

from mlprobe.agents.sensors.python.python_stacks import runs_python
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.stack_table import Frame, StackTable
from mlprobe.agents.sensors.system import perf
from mlprobe.agents.sensors.system.threads import Threads
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.recording.writer import Writer

_MPI = re.compile(r"lib(mpi|open-pal|open-rte|pmix|uc[cpst]\.|fabric|psm|event_|mca_)|mca_")
# These run on behalf of whoever called them.
_SERVANTS = re.compile(r"lib(c|pthread|rt)[.-]|ld-|\[vdso")
_IN_MPI = Frame("MPI", "libmpi", 0)
_CALLER_UNSEEN = Frame("libc", "libc", 0)
# Time in the kernel is not sampled. MPI polls with system calls, which take up to this many times
# as long as its own code. Any more is left without a stack.
_MOST_KERNEL_PER_MPI = 10


@dataclass
class _Target:
    sampler: perf.Sampler
    thread: int
    image_us: int
    read_us: int
    times_ns: list[int]  # running and queued, so far
    # Where each stretch of addresses begins. One with no frame is data, or a servant's code.
    starts: list[int]
    frames: list[Frame | None]
    mapped_us: int = 0
    # The time that one sample stands for.
    span_us: int = perf.PERIOD_US
    mpi_span_us: int = perf.PERIOD_US

    def weigh(self, frames: list[Frame], run_us: float, queue_us: float) -> None:
        """Each sample takes its part of the wait for a core, and MPI's the time in the kernel."""
        self.span_us = int(min(perf.PERIOD_US, run_us / len(frames)) * (1 + queue_us / run_us))
        kernel_us = max(run_us - len(frames) * perf.PERIOD_US, 0)
        per_mpi = kernel_us / max(frames.count(_IN_MPI) * perf.PERIOD_US, 1)
        self.mpi_span_us = int(self.span_us * (1 + min(per_mpi, _MOST_KERNEL_PER_MPI)))


class MpiSamples(Sensor):
    name = "mpi_samples"

    def __init__(self, writer: Writer, tree: Tree, threads: Threads, table: StackTable) -> None:
        super().__init__(writer)
        self._tree = tree
        self._threads = threads
        self._table = table
        self._targets: dict[Process, _Target] = {}

    def survey(self, t_us: int) -> None:
        for process, target in list(self._targets.items()):
            present = process.alive and process.image_us == target.image_us
            self._collect(process, target, present)
            if not present:
                self._targets.pop(process).sampler.close()
        for process in self._tree.processes.values():
            if process not in self._targets and _is_compiled_mpi(process):
                self._open(process)

    finish = survey

    def _open(self, process: Process) -> None:
        if (thread := self._threads.serials(process).get(process.pid)) is None:
            return
        try:
            self._targets[process] = _Target(
                *(perf.Sampler(process.pid), thread, process.image_us, self.writer.now_us()),
                *(_times_ns(process.pid), *_code_map(process.pid)),
            )
            self.delivered()
        except OSError as error:
            if os.path.exists(f"/proc/{process.pid}/exe"):  # and not just ended
                raise Unavailable(
                    f"The kernel refused perf_event_open ({error.strerror}), so MPI's spinning"
                    " cannot be told from work. Set kernel.perf_event_paranoid=2; in Docker, add"
                    " --cap-add PERFMON."
                ) from None

    def _collect(self, process: Process, target: _Target, present: bool) -> None:
        start_us, t_us = target.read_us, self.writer.now_us()
        before_ns = target.times_ns
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if present:
                target.times_ns = _times_ns(process.pid)
            # Libraries are mostly loaded early, so the map is read less often as the process ages.
            if present and t_us - target.mapped_us > (t_us - target.image_us) // 4:
                (target.starts, target.frames), target.mapped_us = _code_map(process.pid), t_us
        frames = [_frame_of(words, target) for words in target.sampler.drain()]
        target.read_us = t_us
        if not frames:
            return
        run_us, queue_us = ((b - a) / 1000 for a, b in zip(before_ns, target.times_ns, strict=True))
        if run_us:  # a process that has ended keeps its last weights
            target.weigh(frames, run_us, queue_us)
        spans_us = [target.mpi_span_us if f is _IN_MPI else target.span_us for f in frames]
        # End to end, since a sample's own instant is not the middle of the time it stands for.
        gap_us = max(t_us - start_us - sum(spans_us), 0) // len(frames) if present else 0
        for frame, span_us in zip(frames, spans_us, strict=True):
            stack = self._table.serial(process, (frame,))
            self.writer.add("stack_samples", start_us, target.thread, span_us, stack)
            start_us += span_us + gap_us


def _is_compiled_mpi(process: Process) -> bool:
    return (
        "mpi" in process.libraries and not runs_python(process) and "jvm" not in process.libraries
    )


def _times_ns(pid: int) -> list[int]:
    return [int(ns) for ns in Path(f"/proc/{pid}/schedstat").read_bytes().split()[:2]]


def _frame_of(words: list[int], target: _Target) -> Frame:
    """A servant's caller is the first return address on the stack that is not a servant's."""
    frames = (target.frames[bisect_right(target.starts, word) - 1] for word in words)
    return next(filter(None, frames), _CALLER_UNSEEN)


def _code_map(pid: int) -> tuple[list[int], list[Frame | None]]:
    starts = [0]
    frames: list[Frame | None] = [None]
    for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
        addresses, permissions, _, _, _, *path = line.split(maxsplit=5)
        name = os.path.basename(os.fsdecode(path[0])) if path else "generated code"
        if b"x" in permissions and not _SERVANTS.match(name):
            starts += (int(address, 16) for address in addresses.split(b"-"))
            frames += [_IN_MPI if _MPI.match(name) else Frame(name, name, 0), None]
    return starts, frames
