"""Reads a thread's stack from its root.

From 3.11, a thread's frames lie end to end in the chunks of its data stack. One read copies a
chunk, so the frames in it are of one instant, and a walk from the root needs only each frame's
size. A stack that changes meanwhile can spoil its innermost frames, never the ones that called
them. Generators and coroutines keep their frames elsewhere, and are reached by the frames' links.
"""

import struct
from collections.abc import Callable
from os import pread

from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.code import HIDDEN, Code, Codes
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.stack_table import DEEPEST, GAP, Frame

# The stack may grow between the reading of its top and of its frames.
_GROWTH_BYTES = 1024
_LARGEST_CHUNK_BYTES = 1 << 20
# A chunk holds about a hundred frames, and this many are read at each end of a deeper stack.
_END_CHUNKS = 3
_MOST_CHUNKS = 4096
# A generator may yield every microsecond. See `_generators`.
_GENERATOR_TRIES = 4
_MOST_REMEMBERED = 4096
_CHUNK = struct.Struct("=QQQ")  # the chunk before it, its size, and its top when it was left
_TOO_FAR = -2
_EXECUTING = 0xFFFFFFFF
_INSTRUCTION = layouts.FRAME_INSTRUCTION // 8

# A frame as it was read: its code, its chunk's address and words, and its place among those.
FrameCopy = tuple[Code, int, memoryview, int]


def has_moved(interpreter: Interpreter, copy: FrameCopy) -> bool:
    """Whether the frame is no longer as it was, so that what it held may have been freed."""
    code, chunk, words, place = copy
    now = interpreter.read(chunk + 8 * place, 8 * code.words)
    return now != words[place : place + code.words].tobytes()


class FrameReader:
    def __init__(self, interpreter: Interpreter, number: Callable[[Frame], int]) -> None:
        """`number` gives each distinct frame the number by which stacks are to name it."""
        layout = interpreter.layout
        self._interpreter = interpreter
        self._memory = interpreter.memory
        self._layout = layout
        self._number = number
        self._codes = Codes(interpreter, number)
        self._state = struct.Struct(
            f"={layout.thread_frame}xQ{layout.thread_id - layout.thread_frame - 8}xQ"
            f"{layout.thread_chunk - layout.thread_id - 8}xQQQ"
        )
        self._code, self._previous = layout.frame_code // 8, layout.frame_previous // 8
        self._header_words = layout.frame_locals // 8
        # A caller's instruction and its callee's link, where no Python frame lay between the two.
        self._plain_calls: set[tuple[int, int]] = set()
        # The generator's frame that was last seen running under each instruction.
        self._resumed: dict[int, int] = {}
        self._roots: dict[int, int] = {}
        # The frames of the last stack that was read, outermost first and without generators.
        self.copies: list[FrameCopy] = []

    def stack(self, state: int, thread_id: int, t_us: int) -> list[int]:
        """The frames' numbers, outermost first. Raises one of `TORN` if it could not be read."""
        memory = self._memory
        current, found_id, chunk, top, limit = self._state.unpack(
            pread(memory, self._state.size, state)
        )
        if found_id != thread_id or not chunk:
            return []
        try:
            size = min(top + _GROWTH_BYTES, limit, chunk + _LARGEST_CHUNK_BYTES) - chunk
            words = memoryview(pread(memory, size, chunk)).cast("Q")
            if not words[0]:
                chunks = [(chunk, words, top)]
            else:
                chunks = [*self._outer_chunks(state, words[0]), (chunk, words, top)]
        except TORN:
            # A chunk is unmapped when its last frame returns. The first stays, and was full.
            chunks, current = [self._left_chunk(self._roots.get(state, 0))], 0
        return self._walk(chunks, current, t_us)

    def _outer_chunks(self, state: int, chunk: int) -> list[tuple[int, memoryview, int]]:
        addresses: list[int] = []
        while chunk and len(addresses) < _MOST_CHUNKS:
            addresses.append(chunk)
            chunk = self._interpreter.word(chunk)
        if len(self._roots) >= _MOST_REMEMBERED:
            self._roots.clear()
        self._roots[state] = addresses[-1]
        del addresses[_END_CHUNKS:-_END_CHUNKS]
        return [self._left_chunk(address) for address in reversed(addresses)]

    def _left_chunk(self, chunk: int) -> tuple[int, memoryview, int]:
        used_words = _CHUNK.unpack(pread(self._memory, _CHUNK.size, chunk))[2]
        size = min(layouts.CHUNK_DATA + 8 * used_words, _LARGEST_CHUNK_BYTES)
        return chunk, memoryview(pread(self._memory, size, chunk)).cast("Q"), chunk + size

    def _walk(
        self, chunks: list[tuple[int, memoryview, int]], current: int, t_us: int
    ) -> list[int]:
        known, plain_calls = self._codes.known, self._plain_calls
        code_at, previous_at = self._code, self._previous
        depth_at = (self._layout.frame_depth or 0) // 8
        stack: list[int] = []
        copies: list[FrameCopy] = []
        live_copies = 0
        # The innermost frame that is known to be live, and how much of `stack` leads up to it.
        leaf = leaf_instruction = length = callee_link = 0
        leaf_code: Code | None = None
        caller = caller_instruction = outer_chunk = 0
        for chunk, words, top in chunks:
            if words[0] != outer_chunk:
                stack.append(self._number(GAP))
                caller = -1
            # The first chunk leaves its first word empty.
            place, outer_chunk = layouts.CHUNK_DATA // 8 + (not words[0]), chunk
            last_place = len(words) - self._header_words
            while place <= last_place:
                address, link = chunk + 8 * place, words[place + previous_at]
                callee_link = link if caller == leaf else callee_link
                instruction = words[place + _INSTRUCTION]
                # From 3.14 the lowest bit of a reference is a flag.
                code = known.get(pointer := words[place + code_at] & -2)
                if not code or code.check_us < t_us or instruction not in code.frames:
                    # What lies past the top has mostly returned, and is not worth decoding.
                    executing = not depth_at or words[place + depth_at] & _EXECUTING == _EXECUTING
                    if address >= top and not (executing and (code or link == caller)):
                        break
                    code, frame = self._identify(pointer, instruction, t_us)
                    if not code:
                        break
                else:
                    frame = code.frames[instruction]
                # Frames that have returned stay in memory, and the top is of an earlier instant.
                # But one that is executing says so itself, and so vouches for all before it.
                live = (address < top or not depth_at) and instruction not in code.returns
                if not live and depth_at:
                    live = words[place + depth_at] & _EXECUTING == _EXECUTING
                if not live and address >= top and instruction in code.returns:
                    break
                place += code.words
                if frame == HIDDEN:
                    caller = address if link == caller else caller
                    continue
                if link != caller and caller >= 0 and (caller_instruction, link) not in plain_calls:
                    stack += self._between(caller, caller_instruction, link, chunks, t_us)
                stack.append(frame)
                copies.append((code, chunk, words, place - code.words))
                caller, caller_instruction = address, instruction
                if live:
                    leaf, leaf_code, leaf_instruction = address, code, instruction
                    length, callee_link = len(stack), 0
                    live_copies = len(copies)
            if chunk + 8 * place < top:
                break  # its frames have returned, so those of the chunks after it have too
        del stack[length:]
        self.copies = copies[:live_copies]
        # A `raise` runs no generator. One that links here is of a frame that took this place since.
        if leaf_code and leaf_instruction in leaf_code.raises:
            return stack
        if current and self._layout.cframe_frame is not None:
            try:
                current = self._interpreter.word(current + self._layout.cframe_frame)
            except TORN:
                current = 0
        if current != leaf or leaf_instruction in self._resumed:
            stack += self._generators(leaf, leaf_instruction, (current, callee_link), chunks, t_us)
        return stack

    def _identify(self, pointer: int, instruction: int, t_us: int) -> tuple[Code | None, int]:
        code = self._codes.known.get(pointer)
        if not code or code.check_us < t_us or instruction not in code.frames:
            code = self._codes.check(pointer, t_us) if pointer else None
        if code and (frame := code.frames.get(instruction)) is None:
            frame = self._codes.frame(code, instruction)
        return (None, HIDDEN) if not code or frame is None else (code, frame)

    def _between(
        self,
        caller: int,
        instruction: int,
        link: int,
        chunks: list[tuple[int, memoryview, int]],
        t_us: int,
    ) -> list[int]:
        """The frames between two neighbours in the data stack."""
        frames, end = self._follow(link, chunks, t_us)
        if end == caller and not frames:
            if len(self._plain_calls) >= _MOST_REMEMBERED:
                self._plain_calls.clear()
            self._plain_calls.add((instruction, link))
        # A generator that has yielded since has lost its link, but it did make this call.
        return frames if end in (caller, 0, _TOO_FAR) else []

    def _generators(
        self,
        leaf: int,
        instruction: int,
        starts: tuple[int, ...],
        chunks: list[tuple[int, memoryview, int]],
        t_us: int,
    ) -> list[int]:
        """The generators that are running under the innermost frame of the data stack.

        Their frames are read later than it, and count only if they link to it. To ask just once
        would favour generators that seldom yield, so one that was seen here is asked again.
        """
        if last := self._resumed.get(instruction):
            starts += (last,) * _GENERATOR_TRIES
        for start in starts:
            frames, end = self._follow(start, chunks, t_us)
            if frames and end in (leaf, _TOO_FAR):
                if len(self._resumed) >= _MOST_REMEMBERED:
                    self._resumed.clear()
                self._resumed[instruction] = start
                return frames
        return []

    def _follow(
        self, address: int, chunks: list[tuple[int, memoryview, int]], t_us: int
    ) -> tuple[list[int], int]:
        """Follow links until they reach the data stack. Return the frames, and where that was."""
        layout = self._layout
        frames: list[int] = []
        for _ in range(DEEPEST):
            if not address or any(0 <= address - at < words[1] for at, words, _ in chunks):
                return frames[::-1], address
            try:
                header = pread(self._memory, layout.frame_locals, address)
                words = memoryview(header).cast("Q")
                if header[layout.frame_owner] <= layouts.FRAME_OBJECT:
                    code, frame = self._identify(words[self._code] & -2, words[_INSTRUCTION], t_us)
                    if not code:
                        return [], -1
                    if frame != HIDDEN:
                        frames.append(frame)
                address = words[self._previous]
            except TORN:
                return [], -1
        return [self._number(GAP), *frames[::-1]] if frames else [], _TOO_FAR
