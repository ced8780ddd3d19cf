"""Code objects: their names, their frames' size, and the line of each instruction."""

import struct
from collections.abc import Callable, Iterator

from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.stack_table import Frame

# A code object can be freed, and another made at its address. One that has lasted a while will
# probably last a while more, so each is looked at again after this part of its known age, and
# whenever a frame stands at an instruction that is new to us.
_TRUSTED_AGE_PART = 0.5
_LONGEST_TRUST_US = 10_000_000
# Code that is compiled in a loop gets the last one's addresses for its names too, so at first the
# names themselves are compared.
_YOUNG_US = 1_000_000
_MOST_CODES = 1024
_LONGEST_NAME, _LONGEST_LINE_TABLE = 4096, 1 << 22
_LONGEST_KEPT_TABLE = 1024
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_COMPACT, _ASCII = 0x20, 0x40
# From 3.13, this is the file of a frame that the interpreter puts under a class's `__init__`.
_SHIM_FILE = "__init__"
_GENERATOR_FLAGS = 0x20 | 0x80 | 0x200  # a generator, a coroutine, or both
HIDDEN = -1
_INT, _WORD = struct.Struct("=i"), struct.Struct("=Q")


class Code:
    __slots__ = (
        *("check_us", "end", "file", "first_line", "found_us", "frames", "generates", "identity"),
        *("line_table", "lines", "name", "raises", "returns", "start", "words"),
    )

    def __init__(self, interpreter: Interpreter, address: int, header: bytes, t_us: int) -> None:
        layout = interpreter.layout
        self.identity = _identity(layout, header)
        self.found_us = self.check_us = t_us
        self.name, self.file = _names(interpreter, header)
        self.first_line: int = _INT.unpack_from(header, layout.code_first_line)[0]
        self.line_table: int = _WORD.unpack_from(header, layouts.CODE_LINES)[0]
        self.lines = b""  # that table, once it has been read
        self.start = address + layout.code_instructions
        self.end: int = self.start + 2 * _WORD.unpack_from(header, layouts.OBJECT_SIZE)[0]
        # The size of each of its frames.
        self.words: int = (
            layout.frame_locals // 8
            + _INT.unpack_from(header, layout.code_locals)[0]
            + _INT.unpack_from(header, layout.code_stack_size)[0]
        )
        if self.words < layout.frame_locals // 8:
            raise ValueError("not a code object")
        self.generates = bool(_INT.unpack_from(header, layouts.CODE_FLAGS)[0] & _GENERATOR_FLAGS)
        # By an instruction's address: the frame's number, and whether a frame of the data stack
        # that stands there has ended. A generator's leaves the data stack once it is made.
        self.frames: dict[int, int] = {}
        self.returns: tuple[int, ...] = ()
        self.raises: tuple[int, ...] = ()


class Codes:
    """The code objects of one process that have been seen in its stacks."""

    def __init__(self, interpreter: Interpreter, number: Callable[[Frame], int]) -> None:
        self.known: dict[int, Code] = {}
        self._interpreter = interpreter
        self._number = number

    def check(self, address: int, t_us: int) -> Code | None:
        """The code object that is at this address now, if there is one."""
        interpreter, code = self._interpreter, self.known.pop(address, None)
        try:
            header = interpreter.read(address, interpreter.layout.code_instructions)
            if _WORD.unpack_from(header, layouts.OBJECT_TYPE)[0] != interpreter.code_type:
                return None
            if (
                not code
                or code.identity != _identity(interpreter.layout, header)
                or (
                    t_us - code.found_us < _YOUNG_US
                    and (code.name, code.file) != _names(interpreter, header)
                )
            ):
                code = Code(interpreter, address, header, t_us)
        except TORN:
            return None
        trust_us = min((t_us - code.found_us) * _TRUSTED_AGE_PART, _LONGEST_TRUST_US)
        code.check_us = t_us + int(trust_us)
        if len(self.known) >= _MOST_CODES:
            del self.known[next(iter(self.known))]  # the one that was checked longest ago
        self.known[address] = code
        return code

    def frame(self, code: Code, instruction: int) -> int | None:
        """The number of the frame at this instruction, unless that lies outside the code."""
        interpreter = self._interpreter
        if instruction == code.start - 2 or code.file == _SHIM_FILE:  # the first has yet to begin
            return HIDDEN
        if not code.start <= instruction < code.end:
            return None
        try:
            if not (table := code.lines):
                size = interpreter.word(code.line_table + layouts.OBJECT_SIZE)
                size = min(size, _LONGEST_LINE_TABLE)
                table = interpreter.read(code.line_table + layouts.BYTES_DATA, size)
                code.lines = table if size <= _LONGEST_KEPT_TABLE else b""
            line = line_at(table, code.first_line, (instruction - code.start) // 2)
            opcode = interpreter.read(instruction, 1)
            if code.generates or opcode in interpreter.layout.returns:
                code.returns += (instruction,)
            if opcode in interpreter.layout.raises:
                code.raises += (instruction,)
        except TORN:
            return None
        number = code.frames[instruction] = self._number(Frame(code.name, code.file, line))
        return number


def line_at(table: bytes, line: int, instruction: int) -> int:
    """An instruction that has no line of its own gets the one before it."""
    for end, line_of_entry in line_ends(table, line):
        line = line_of_entry
        if instruction < end:
            break
    return line


def line_ends(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """Decode `co_linetable`, as CPython's `locations.md` describes it, from the code's first line.

    Each entry gives the instruction before which it ends, and its line.
    """
    end = 0
    for place, byte in enumerate(table):
        if byte < 0x80:
            continue  # only an entry's first byte has the top bit set
        form = byte >> 3 & 15
        if form in (13, 14):
            step = shift = 0
            for part in table[place + 1 : place + 7]:
                step |= (part & 63) << shift
                shift += 6
                if not part & 64:
                    break
            line += -(step >> 1) if step & 1 else step >> 1
        elif form in (11, 12):
            line += form - 10
        end += (byte & 7) + 1
        yield end, line


def _identity(layout: layouts.Layout, header: bytes) -> bytes:
    """The parts of a code object that never change: its sizes, its serial and its names."""
    figures = header[layout.code_stack_size : layout.code_locals + 4]
    version = header[layout.code_version :][:4] if layout.code_version else b""
    return figures + version + header[layouts.CODE_FILE : layouts.CODE_LINES + 8]


def _names(interpreter: Interpreter, header: bytes) -> tuple[str, str]:
    return (
        string_at(interpreter, _WORD.unpack_from(header, layouts.CODE_NAME)[0]),
        string_at(interpreter, _WORD.unpack_from(header, layouts.CODE_FILE)[0]),
    )


def string_at(interpreter: Interpreter, address: int) -> str:
    layout = interpreter.layout
    header = interpreter.read(address, layout.ascii_text)
    length, state = _WORD.unpack_from(header, layouts.OBJECT_SIZE)[0], header[layouts.STRING_STATE]
    if (width := state >> 2 & 7) not in _ENCODINGS:
        raise ValueError("not a string")
    if not state & _COMPACT:  # an instance of a subclass
        text = interpreter.word(address + layout.other_text)
    else:
        text = address + (layout.ascii_text if state & _ASCII else layout.other_text)
    content = interpreter.read(text, min(length, _LONGEST_NAME) * width)
    return content.decode(_ENCODINGS[width], "surrogatepass")
