"""The loops that a thread is in, and how far each has come.

A `for` keeps its iterator on its frame's value stack, and most iterators know their position. Other
loops may have a variable that counts their turns.
"""

import math
import struct
from bisect import bisect
from collections.abc import Callable
from os import pread
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import layouts, opcodes
from mlprobe.agents.sensors.python.cpython.bytecode import Loop, Variable, find_loops
from mlprobe.agents.sensors.python.cpython.code import HIDDEN, Code, Codes, line_ends, string_at
from mlprobe.agents.sensors.python.cpython.frames import FrameCopy
from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter
from mlprobe.agents.sensors.python.cpython.objects import Objects
from mlprobe.agents.sensors.stack_table import Frame

UNKNOWN = -1
# The turns that it has begun, and its length.
Progress = tuple[int, int]
_UNREADABLE = (UNKNOWN, UNKNOWN)

# Runs, folds, epochs, batches and micro-batches.
MOST_LOOPS = 5
# No training loop lies beneath an import, a model's layers or a loader. Looking there costs CPU.
_FLOORS = {
    *("_find_and_load", "_wrapped_call_impl", "_call_impl", "backward", "__next__", "__getitem__"),
    *("cache_miss", "call_function", "_use_grad"),  # JAX, TensorFlow, and PyTorch's optimizers
}
# The loops above the first of these are those of the parent that `multiprocessing` forked.
_FORKED, _LOADER = "_bootstrap", "_worker_loop"
# Iterators written in Python: the attribute that counts what they gave, or holds their source.
_COUNTS = ("_num_yielded", "_rcvd_idx")  # PyTorch's and MXNet's loaders
_SOURCES = ("_epoch_iterator",)  # Keras
_INTEGER_TAG, _INDEXED = 3, ("list", "tuple")
_MOST_WRAPPERS = 4
_MOST_REMEMBERED = 4096
_FIRST_CHUNK_BYTES = 16 << 10
_MOST_CHUNKS = 64
_ITERATOR = struct.Struct("=8xQqqqqq")  # its type, and its first fields
_DATA_STACK = struct.Struct("=QQ")  # the chunk in use, and its top


class OnlyLoads(Exception):
    """The thread is a PyTorch loader's, of which a node may have hundreds."""


class Site(NamedTuple):
    """A loop, as reached through one chain of calls."""

    frames: tuple[int, ...]  # their numbers, outermost first, down to the loop's own line
    last_line: int
    names: str  # the variables that it assigns or counts with


class KnownLoop(NamedTuple):
    shape: Loop
    stack_start: int  # the word of its frame at which the value stack begins
    first_frame: int
    last_line: int
    names: str
    counter_name: str


class _Place(NamedTuple):
    """What is known of one instruction."""

    code: Code
    frame: int
    loops: tuple[KnownLoop, ...]


class LoopReader:
    def __init__(self, interpreter: Interpreter, number: Callable[[Frame], int]) -> None:
        self._interpreter = interpreter
        self._layout = interpreter.layout
        self._objects = Objects(interpreter)
        self._number = number
        self._codes = Codes(interpreter, number)
        self._globals = 8 if interpreter.version < (3, 12) else 24
        self._generator_frame = 80 if interpreter.version < (3, 12) else 72
        self._loops: dict[Code, list[KnownLoop]] = {}
        self._places: dict[int, _Place] = {}
        self._roots: dict[int, int] = {}

    def look(self, state: int, t_us: int) -> list[tuple[Site, Progress]]:
        """The thread's loops, outermost first. Raises one of `TORN` if they could not be read."""
        root, words, end = self._first_chunk(state)
        code_at, instruction_at = self._layout.frame_code // 8, layouts.FRAME_INSTRUCTION // 8
        found: list[tuple[Site, Progress]] = []
        callers: list[int] = []
        at, places = layouts.CHUNK_DATA // 8 + 1, self._places
        while at < end:
            instruction = words[at + instruction_at]
            place = places.get(instruction)
            if not place or place.code.check_us < t_us:
                place = self._identify(words[at + code_at] & -2, instruction, t_us)
            if not place or place.code.name in _FLOORS:
                break
            if place.code.name == _FORKED:
                found.clear()
            elif place.code.name == _LOADER and "/torch/" in place.code.file:
                raise OnlyLoads
            for loop in place.loops:
                site = Site((*callers, loop.first_frame), loop.last_line, loop.names)
                frame = words[at : at + place.code.words]
                found.append((site, self._progress(place.code, loop, root + 8 * at, frame, t_us)))
                if len(found) == MOST_LOOPS:
                    return found
            if place.frame != HIDDEN:
                callers.append(place.frame)
            at += place.code.words
        return found

    def around(self, copy: FrameCopy) -> list[KnownLoop]:
        """The `for` loops that a frame is in, outermost first."""
        code, _, words, place = copy
        if code not in self._loops:
            if len(self._loops) >= _MOST_REMEMBERED:
                self._loops.clear()
            self._loops[code] = self._read_loops(code.start - self._layout.code_instructions, code)
        unit = (words[place + layouts.FRAME_INSTRUCTION // 8] - code.start) // 2
        inside = (loop for loop in self._loops[code] if loop.shape.first <= unit <= loop.shape.last)
        return [loop for loop in inside if loop.shape.slot is not None]

    def least_turns(self, copy: FrameCopy, loop: KnownLoop, t_us: int) -> int:
        """From 3.12 a range has forgotten its start, so only the turns that are left are sure."""
        code, _, words, place = copy
        slots = words[place : place + code.words][loop.stack_start + (loop.shape.slot or 0) :]
        position, length = self._of_for(slots, t_us, 0)
        return position if length == UNKNOWN else length - position + 1

    def _first_chunk(self, state: int) -> tuple[int, memoryview, int]:
        """Its address, its words, and how many of them are in use. It holds about 100 frames."""
        memory = self._interpreter.memory
        chunk, top = _DATA_STACK.unpack(pread(memory, 16, state + self._layout.thread_chunk))
        if not chunk:
            return 0, memoryview(b""), 0
        if not (root := self._roots.get(state)):
            root = chunk
            for _ in range(_MOST_CHUNKS):
                root = self._interpreter.word(root) or root
            self._roots[state] = root
        if chunk != root:
            top = root + layouts.CHUNK_DATA + 8 * self._interpreter.word(root + layouts.CHUNK_TOP)
        size = min(top - root, _FIRST_CHUNK_BYTES * _MOST_CHUNKS)
        return root, memoryview(self._interpreter.read(root, size)).cast("Q"), size // 8

    def forget_threads(self) -> None:
        """A new thread's state may lie where an old one's did."""
        self._roots.clear()

    def _identify(self, pointer: int, instruction: int, t_us: int) -> _Place | None:
        code = self._codes.known.get(pointer)
        if not code or code.check_us < t_us or not code.start - 2 <= instruction < code.end:
            code = self._codes.check(pointer, t_us) if pointer else None
        if (place := self._places.get(instruction)) and place.code is code:
            return place
        if not code or (frame := self._codes.frame(code, instruction)) is None:
            return None
        if len(self._places) >= _MOST_REMEMBERED:
            self._places.clear()
            self._loops.clear()
        if code not in self._loops:
            self._loops[code] = [] if code.name in _FLOORS else self._read_loops(pointer, code)
        unit = (instruction - code.start) // 2
        around = (loop for loop in self._loops[code] if loop.shape.first <= unit <= loop.shape.last)
        place = self._places[instruction] = _Place(code, frame, tuple(around))
        return place

    def _read_loops(self, address: int, code: Code) -> list[KnownLoop]:
        interpreter, objects = self._interpreter, self._objects

        def entry(table: int, number: int) -> int:
            return objects.item(interpreter.word(address + table), number)

        def name(variable: Variable) -> str:
            is_local = variable.kind in (opcodes.STORE_FAST, opcodes.STORE_CELL)
            table = layouts.CODE_LOCAL_NAMES if is_local else layouts.CODE_NAMES
            return string_at(interpreter, entry(table, variable.number))

        shapes = find_loops(
            interpreter.version,
            interpreter.read(code.start, code.end - code.start),
            objects.content(interpreter.word(address + layouts.CODE_EXCEPTIONS)),
            lambda number: objects.count(entry(layouts.CODE_CONSTANTS, number)) == 1,
        )
        table = list(line_ends(objects.content(code.line_table), code.first_line)) if shapes else []
        stack_size = interpreter.read(address + self._layout.code_stack_size, 4)
        stack_start = code.words - int.from_bytes(stack_size, "little")
        loops = []
        for shape in shapes:
            counter = name(shape.counter) if shape.counter else ""
            names = " ".join(map(name, shape.targets)) or counter
            # A `while` is entered after its test, which is then repeated at its end.
            first, last = (bisect(table, (unit, math.inf)) for unit in (shape.first, shape.last))
            lines = [line for _, line in table[first : last + 1]]
            header = self._number(Frame(code.name, code.file, min(lines)))
            loops.append(KnownLoop(shape, stack_start, header, max(lines), names, counter))
        return loops

    def _progress(
        self,
        code: Code,
        loop: KnownLoop,
        address: int,
        frame: memoryview,
        t_us: int,
        depth: int = 0,
    ) -> Progress:
        shape = loop.shape
        if shape.slot is not None and loop.stack_start + shape.slot < code.words:
            progress = self._of_for(frame[loop.stack_start + shape.slot :], t_us, depth)
            if progress[0] != UNKNOWN:
                return progress
        if not shape.counter or (value := self._counter(loop, address, frame)) is None:
            return _UNREADABLE
        unit = (frame[layouts.FRAME_INSTRUCTION // 8] - code.start) // 2
        return value + (unit < shape.counted_at), UNKNOWN

    def _of_for(self, slots: memoryview, t_us: int, depth: int) -> Progress:
        """From 3.15 a list or a tuple gets no iterator. Its index lies above it, with a tag."""
        source, index = slots[0] & -2, slots[1] if len(slots) > 1 else 0
        if self._interpreter.version < (3, 15) or index & _INTEGER_TAG != _INTEGER_TAG:
            return self._iterator(source, t_us, depth)
        kind = self._objects.type_name(self._interpreter.word(source + layouts.OBJECT_TYPE))
        return (index >> 2, self._objects.size(source)) if kind in _INDEXED else _UNREADABLE

    def _counter(self, loop: KnownLoop, address: int, frame: memoryview) -> int | None:
        objects, word, variable = self._objects, self._interpreter.word, loop.shape.counter
        assert variable
        first_local = self._layout.frame_locals // 8

        def holder() -> int:
            if variable.kind == opcodes.STORE_GLOBAL:
                return objects.lookup(frame[self._globals // 8], loop.counter_name)
            if variable.kind == opcodes.STORE_ATTR:
                owner = frame[first_local + variable.owner] & -2
                return objects.attribute(owner, loop.counter_name)
            if variable.kind == opcodes.STORE_CELL:
                return word((frame[first_local + variable.number] & -2) + layouts.CELL_CONTENT)
            return word(address + 8 * (first_local + variable.number)) & -2

        # Each value is a new object, and the last one's memory is soon used again.
        value = objects.count(held := holder())
        if holder() != held:
            raise ValueError("the counter moved")
        return value

    def _iterator(self, address: int, t_us: int, depth: int) -> Progress:
        if not address or depth > _MOST_WRAPPERS:
            return _UNREADABLE
        objects, depth = self._objects, depth + 1
        kind, *fields = _ITERATOR.unpack(self._interpreter.read(address, _ITERATOR.size))
        match objects.type_name(kind):
            case "range_iterator" if objects.version < (3, 12):
                return fields[0], fields[3]
            case "range_iterator":  # it has forgotten its start, so this is as if that were 0
                value, stride, left = fields[:3]
                return (value // stride, value // stride + left) if stride > 0 else _UNREADABLE
            case "list_iterator" | "tuple_iterator":
                return (fields[0], objects.size(fields[1])) if fields[1] else _UNREADABLE
            case "iterator" | "itertools.count":
                return fields[0], UNKNOWN
            case "enumerate":
                inner = self._iterator(fields[1], t_us, depth)
                return inner if inner[1] != UNKNOWN else (fields[0], UNKNOWN)
            case "itertools.islice" if fields[3] == 1:
                return fields[4], fields[2]
            case "map":
                return self._iterator(objects.item(fields[0], 0), t_us, depth)
            case "zip":
                sources = (objects.item(fields[1], n) for n in range(min(fields[0], 3)))
                found = [self._iterator(source, t_us, depth) for source in sources]
                return min(found, key=lambda progress: (progress.count(UNKNOWN), progress[1]))
            case "generator":
                return self._generator(address + self._generator_frame, t_us, depth)
        for name in _COUNTS:
            if (count := objects.count(objects.attribute(address, name))) is not None:
                return count, UNKNOWN
        sources = (objects.attribute(address, name) for name in _SOURCES)
        return self._iterator(next(filter(None, sources), 0), t_us, depth)

    def _generator(self, address: int, t_us: int, depth: int) -> Progress:
        """One that yields in every turn of a loop of its own, as tqdm does, is as far as that."""
        header = memoryview(self._interpreter.read(address, self._layout.frame_locals)).cast("Q")
        instruction = header[layouts.FRAME_INSTRUCTION // 8]
        place = self._places.get(instruction)
        if not place or place.code.check_us < t_us:
            place = self._identify(header[self._layout.frame_code // 8] & -2, instruction, t_us)
        if not place or not place.loops or not place.loops[-1].shape.yields_once:
            return _UNREADABLE
        frame = memoryview(self._interpreter.read(address, 8 * place.code.words)).cast("Q")
        return self._progress(place.code, place.loops[-1], address, frame, t_us, depth)
