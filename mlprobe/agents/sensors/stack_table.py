"""Writes sampled stacks, each frame and stack once, with the source lines that analysis needs."""

import heapq
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mlprobe.agents.sensors.python.program import Program
from mlprobe.agents.sensors.python.source import ChangedSource, LibrarySource, Source, SourceFiles
from mlprobe.agents.sensors.system.tree import Process
from mlprobe.recording.writer import Writer

# Reading a library's line takes about a millisecond, so it has to earn that. Imports pass
# through hundreds of files that training never meets again.
_LIBRARY_LINE_US, _LIBRARY_LINE_AGE_PART = 80_000, 0.003
_OLD_US = 300_000_000  # the price rises with the process's age, up to this
# A line that called others earns it more slowly, and is counted in only some of the samples.
_CALLER_DISCOUNT, _COUNTED_EVERY_US = 5, 100_000
# A deeper stack keeps both its ends. Every frame of a new stack is a row of the recording.
DEEPEST = 256
# Recursion makes new stacks without end. Past this many they are forgotten, and written anew.
_MOST_STACKS = 15_000
# A line of the user's counts as new work for this long after it was first seen.
_NEW_US = 2_000_000
_NO_LINE, _IMPORTING = -1, -2
_FRAME_BITS = 32


class Frame(NamedTuple):
    function: str
    file: str  # for Java, "jvm:" and the class
    line: int


GAP = Frame("(frames left out)", "<frozen mlprobe>", 0)


class Stack(NamedTuple):
    serial: int
    leaf: int
    parent: "Stack | None"
    line: int  # the innermost frame of the user's, `_NO_LINE` or `_IMPORTING`

    @property
    def importing(self) -> bool:
        return self.line == _IMPORTING

    def users_frames(self) -> set[int]:
        frames, stack = set(), self
        while stack.parent:
            frames.add(stack.line)
            stack = stack.parent
        return frames


class Window(NamedTuple):
    """A stretch of one process's sampling."""

    start_us: int
    end_us: int
    direct: bool
    taken: int  # rounds, each of which reads the process's threads once
    lost: int  # those among them that failed, or that cut a stack from its root
    has_stacks: bool


_EMPTY = Stack(-1, -1, None, _NO_LINE)


class StackTable:
    def __init__(self, writer: Writer, cells: dict[str, str] | None = None) -> None:
        self._writer, self._cells = writer, cells
        # The same frame is another where it is of another version of its file.
        self._numbers: dict[tuple[Frame, SourceFiles], int] = {}
        # By frame number: the frame, and its top-level package if it is installed.
        self._frames: list[tuple[Frame, str | None]] = []
        self._stacks: dict[int, Stack] = {}  # by its parent's serial and its leaf
        self._count = 0
        self._earned_us: Counter[int] = Counter()
        self._due: dict[int, Process] = {}
        self._captured: set[int] = set()
        self._first_seen_us: dict[int, int] = {}
        self._new_work_us = self._uncounted_us = 0
        self._files: dict[tuple[str, float], SourceFiles] = {}  # by mounts and `began_at`
        self._latest_files: dict[str, SourceFiles] = {}  # by mounts
        self._programs: WeakKeyDictionary[Process, tuple[int, Program]] = WeakKeyDictionary()

    def serial(self, process: Process, frames: Sequence[Frame]) -> int:
        return self.stack(process, [self.number(process, frame) for frame in frames]).serial

    def number(self, process: Process, frame: Frame) -> int:
        files = self._files_of(process)
        if (number := self._numbers.get((frame, files))) is None:
            number = self._numbers[frame, files] = len(self._frames)
            module, installed = files.module_name(frame.file)
            self._frames.append((frame, module.partition(".")[0] if installed else None))
            self._writer.add("frames", number, frame.function, frame.file, module, frame.line)
        return number

    def stack(self, process: Process, frames: list[int]) -> Stack:
        """The stack of these frames, which are given by number and outermost first."""
        if len(frames) > DEEPEST:
            frames = [*frames[: DEEPEST // 2], self.number(process, GAP), *frames[-DEEPEST // 2 :]]
        stack, known = _EMPTY, self._stacks.get
        for frame in frames:
            stack = known(stack[0] << _FRAME_BITS | frame) or self._extend(process, stack, frame)
        return stack

    def copy(self, stack: Stack) -> Stack:
        """The same frames under a new serial, for samples that differ in something else."""
        assert stack.parent
        self._writer.add("stacks", self._count, stack.parent.serial, stack.leaf)
        self._count += 1
        return stack._replace(serial=self._count - 1)

    def add(self, process: Process, thread: int, start_us: int, end_us: int, stack: Stack) -> None:
        """Record that a Python thread held a stack."""
        span_us = end_us - start_us
        self._writer.add("stack_samples", start_us, thread, span_us, stack.serial)
        if stack.line == _IMPORTING:
            return
        if stack.leaf not in self._captured:
            self._earn(process, stack.leaf, span_us, end_us)
        self._uncounted_us += span_us
        if self._uncounted_us >= _COUNTED_EVERY_US:
            self._uncounted_us, caller = 0, stack.parent
            earned_us = max(span_us, _COUNTED_EVERY_US) // _CALLER_DISCOUNT
            while caller and caller is not _EMPTY:
                if caller.leaf not in self._captured:
                    self._earn(process, caller.leaf, earned_us, end_us)
                caller = caller.parent
        if start_us - self._first_seen_us.setdefault(stack.line, start_us) < _NEW_US:
            self._new_work_us += span_us

    def capture_earned(self, most: int) -> None:
        """Record the text of the libraries' lines that have earned it, the costliest first."""
        for number in heapq.nlargest(most, self._due, key=self._earned_us.__getitem__):
            self._capture(self._due[number], number)

    def may_recur(self, process: Process, number: int) -> bool:
        """Whether a turn of the loop on this frame's line may depend on the last."""
        frame = self._frames[number][0]
        source = self._source_of(process, frame)
        return not isinstance(source, Source) or source.may_recur_at(frame.line)

    def take_new_work_us(self) -> int:
        """The time on lines of the user's that are new, among the samples since the last call."""
        taken, self._new_work_us = self._new_work_us, 0
        return taken

    def meet(self, process: Process, parent: Process | None) -> None:
        """Learn what a process runs. Call this while it lives."""
        _, inherited = self._programs.get(parent or process, (0, None))
        program = Program.of(process, inherited)
        self._programs[process] = (process.image_us, program)
        # By the time that its stacks arrive, the script may be edited, or its mounts gone.
        if program.script:
            self._files_of(process).of_frame(program.script)

    def _program_of(self, process: Process) -> Program:
        if process not in self._programs or self._programs[process][0] != process.image_us:
            self.meet(process, None)
        return self._programs[process][1]

    def _earn(self, process: Process, number: int, span_us: int, t_us: int) -> None:
        self._earned_us[number] += span_us
        age_us = min(t_us - process.image_us, _OLD_US)
        if self._earned_us[number] >= _LIBRARY_LINE_US + _LIBRARY_LINE_AGE_PART * age_us:
            self._due[number] = process

    def _extend(self, process: Process, parent: Stack, number: int) -> Stack:
        frame, package = self._frames[number]
        importing = parent.line == _IMPORTING or frame.file.startswith("<frozen importlib")
        users = package is None or (not importing and package == self._program_of(process).package)
        if users and number not in self._captured:
            self._capture(process, number)
        if len(self._stacks) >= _MOST_STACKS:
            self._stacks.clear()
        line = _IMPORTING if importing else number if users else parent.line
        stack = Stack(self._count, number, parent, line)
        self._stacks[parent.serial << _FRAME_BITS | number] = stack
        self._count += 1
        self._writer.add("stacks", stack.serial, parent.serial, number)
        return stack

    def _files_of(self, process: Process) -> SourceFiles:
        mounts = self._program_of(process).mounts
        if not (files := self._files.get((mounts, process.began_at))):
            files = self._latest_files.get(mounts)
            if not files or files.are_outdated_for(process.began_at):
                files = self._latest_files[mounts] = SourceFiles(self._cells)
            self._files[mounts, process.began_at] = files
        files.began_at = process.began_at
        if mounts and process.alive:
            files.root = f"/proc/{process.pid}/root"
        return files

    def _capture(self, process: Process, number: int) -> None:
        self._captured.add(number)
        self._earned_us.pop(number, None)
        self._due.pop(number, None)
        frame = self._frames[number][0]
        if source := self._source_of(process, frame):
            text = source.text(frame.line)
            self._writer.add("sources", number, text, source.calls(frame.line))

    def _source_of(
        self, process: Process, frame: Frame
    ) -> Source | LibrarySource | ChangedSource | None:
        files = self._files_of(process)
        if frame.file == "<string>" and "-c" in process.command[:-1]:
            return files.of_text(process.command[process.command.index("-c") + 1])
        # Before Python 3.9, a script's name is relative.
        return files.of_frame(os.path.join(self._program_of(process).folder, frame.file))
