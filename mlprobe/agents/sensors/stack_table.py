"""Writes sampled stacks, each frame and stack once, with the source lines that analysis needs."""

import os
from collections import Counter
from typing import NamedTuple

from mlprobe.agents.sensors.source import SourceFiles, module_name
from mlprobe.agents.sensors.tree import Process
from mlprobe.recording.writer import Writer

# Parsing a library's file takes tens of milliseconds, so a line has to earn it. Imports pass
# through hundreds of files that training never meets again.
_LIBRARY_LINE_US = 80_000
_IMPORT_DISCOUNT = 5


class Frame(NamedTuple):
    function: str
    file: str  # for Java, "jvm:" and the class
    line: int


class StackTable:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._files = SourceFiles()
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[int, int], int] = {}
        self._leaf_us: Counter[Frame] = Counter()
        self._captured: set[Frame] = set()

    def serial(self, process: Process, frames: tuple[Frame, ...]) -> int:
        stack = -1
        for frame in frames:
            key = (stack, self._frame_serial(process, frame))
            if key not in self._stacks:
                self._stacks[key] = len(self._stacks)
                self._writer.add("stacks", self._stacks[key], *key)
            stack = self._stacks[key]
        return stack

    def add(
        self, process: Process, thread: int, start_us: int, end_us: int, frames: tuple[Frame, ...]
    ) -> None:
        """Record a Python thread's stack."""
        stack = self.serial(process, frames)
        self._writer.add("stack_samples", start_us, thread, end_us - start_us, stack)

        if (leaf := frames[-1]) not in self._captured:
            importing = any("importlib" in frame.file for frame in frames)
            self._leaf_us[leaf] += (end_us - start_us) // (_IMPORT_DISCOUNT if importing else 1)
            if self._leaf_us[leaf] >= _LIBRARY_LINE_US or self._files.is_parsed(leaf.file):
                self._capture(process, leaf)

    def _frame_serial(self, process: Process, frame: Frame) -> int:
        if (serial := self._frames.get(frame)) is None:
            serial = self._frames[frame] = len(self._frames)
            module, installed = module_name(frame.file)
            self._writer.add("frames", serial, frame.function, frame.file, module, frame.line)
            if not installed:
                self._capture(process, frame)
        return serial

    def _capture(self, process: Process, frame: Frame) -> None:
        self._captured.add(frame)
        if frame.file == "<string>" and "-c" in process.command[:-1]:
            source = self._files.of_text(process.command[process.command.index("-c") + 1])
        else:
            source = self._files.of_path(frame.file if os.path.isabs(frame.file) else "")
            if not source:  # before Python 3.9, a script's name is relative
                source = self._files.of_path(f"/proc/{process.pid}/cwd/{frame.file}")
        if source:
            text = source.text(frame.line)
            self._writer.add("sources", self._frames[frame], text, source.calls(frame.line))
