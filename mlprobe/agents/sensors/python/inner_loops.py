"""How many turns the user's loops make, wherever in a stack they are."""

import contextlib
from collections import Counter
from functools import partial

from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.frames import FrameCopy
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.python.cpython.loops import LoopReader
from mlprobe.agents.sensors.stack_table import Stack, StackTable
from mlprobe.agents.sensors.system.tree import Process
from mlprobe.recording.writer import Writer

# A look gives only a least number of turns. The largest of so many is near the whole.
_LOOKS = 12
# By then a job's loops have been met, and looking ends.
_MOST_REMEMBERED = 8192
_INSTRUCTION = layouts.FRAME_INSTRUCTION // 8


class InnerLoops:
    def __init__(
        self, process: Process, interpreter: Interpreter, table: StackTable, writer: Writer
    ) -> None:
        self._process, self._table, self._writer = process, table, writer
        self._reader = LoopReader(interpreter, partial(table.number, process))
        # By the user's frames that lead to a loop, since its length may depend on its caller.
        self._looks: Counter[tuple[int, ...]] = Counter()
        self._turns: Counter[int] = Counter()  # by the frame of the loop's own line
        self._settled: set[int] = set()  # the stacks whose loops need no more looks

    def look(self, stack: Stack, copies: list[FrameCopy], t_us: int) -> None:
        """`copies` are the frames that the stack was just read from."""
        if stack.serial in self._settled or stack.importing:
            return
        if len(self._settled) + len(self._looks) >= _MOST_REMEMBERED:
            return
        users, looks = stack.users_frames(), 0
        callers: tuple[int, ...] = ()
        for copy in copies:
            code, _, words, place = copy
            if (frame := code.frames.get(words[place + _INSTRUCTION])) in users:
                with contextlib.suppress(*TORN):
                    looks += self._look_at(copy, callers, t_us)
                callers += (frame,)
        if not looks:
            self._settled.add(stack.serial)

    def _look_at(self, copy: FrameCopy, callers: tuple[int, ...], t_us: int) -> int:
        """Returns the number of loops that were looked at."""
        looks = 0
        for loop in self._reader.around(copy):
            frame = loop.first_frame
            if self._looks[*callers, frame] >= _LOOKS:
                continue
            self._looks[*callers, frame] += 1
            looks += 1
            if (turns := self._reader.least_turns(copy, loop, t_us)) > self._turns[frame]:
                self._turns[frame] = turns
                recurs = self._table.may_recur(self._process, frame)
                self._writer.add("inner_loops", frame, loop.last_line, turns, int(recurs))
        return looks
