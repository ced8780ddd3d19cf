"""The symbols of a program or library. Stripping leaves only those that it exports."""

import contextlib
import os
import re
import struct
from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator
from itertools import compress, count
from typing import NamedTuple

_MAGIC = b"\x7fELF\2\1"  # 64 bits, little-endian
_HEADER = struct.Struct("<32xQQ6xHHHH")  # where the segments and sections are, and how many
_SEGMENT = struct.Struct("<I4xQQ")  # type, place in the file, address
_SECTION = struct.Struct("<4xI16xQQI")  # type, place in the file, size, linked section
_SYMBOL = struct.Struct("<I2xHQ8x")  # name, section, address
_LOADED, _ALL_SYMBOLS, _NOTES, _DYNAMIC_SYMBOLS = 1, 2, 7, 11
_RELOCATIONS = 4
_SIZED_SYMBOL = struct.Struct("<IBxHQQ")  # name, kind, section, address, size
_KIND_AT, _SIZE_AT, _OBJECT = 4, 16, 1
_THREAD_LOCAL, _SMALL = re.compile(rb"[\x06\x16]"), re.compile(rb"[\x01\x04]")
_RELOCATION = struct.Struct("<QQq")  # address, symbol and type, addend
_OWN_MODULE = struct.pack("<Qq", 16, 0)  # R_X86_64_DTPMOD64, with no symbol
_BLOCK_AT, _FUNCTION = 10, 2
_LONGEST_NAME, _LONGEST_FUNCTION = 256, 4096
_BUILD_ID = struct.pack("<I4s", 3, b"GNU")  # a note's type and name
_PIECE_BYTES = _SYMBOL.size << 17
_DAMAGED = (struct.error, StopIteration, LookupError, OverflowError, TypeError)
_MOST_BYTES = 32 << 20


class Variable(NamedTuple):
    name: str
    offset: int  # from the file's first byte in memory, or in each thread's block for the file
    size: int


def exported(path: str, names: Iterable[str]) -> dict[str, int]:
    """Each name that the file defines, and its distance from the file's first byte in memory."""
    with open(path, "rb", buffering=0) as file:
        try:
            return _exported(file.fileno(), names)
        except _DAMAGED:
            return {}


def build_id(path: str) -> str:
    """In hexadecimal, or empty."""
    with open(path, "rb", buffering=0) as file, contextlib.suppress(*_DAMAGED):
        for kind, place, size, _ in _outline(file.fileno())[1]:
            note = os.pread(file.fileno(), min(size, 80), place) if kind == _NOTES else b""
            if note[8:16] == _BUILD_ID:
                return note[16 : 16 + note[4]].hex()
    return ""


def private(path: str, name: str) -> Generator[None, None, list[int]]:
    """Return the distance of each definition. The tables are large, so this yields as it reads."""
    with open(path, "rb", buffering=0) as file:
        fd = file.fileno()
        try:
            origin, sections = _outline(fd)
            _, table_at, table_size, linked = next(s for s in sections if s[0] == _ALL_SYMBOLS)
            _, strings_at, strings_size, _ = sections[linked]
        except _DAMAGED:
            return []
        names = yield from _search(fd, strings_at, strings_size, name.encode() + b"\0")
        found = []
        for number in names:
            for place in (yield from _search(fd, table_at, table_size, struct.pack("<I", number))):
                if not place % _SYMBOL.size:
                    found.append(_SYMBOL.unpack(os.pread(fd, _SYMBOL.size, table_at + place)))
    return [address - origin for _, section, address in found if section]


def small_variables(path: str) -> Generator[None, None, tuple[list[Variable], list[Variable]]]:
    """Return the thread-local variables, and the others of one byte or four.

    They are few, so this reads only their names, and is far quicker than `private`.
    """
    thread_locals, others = [], []
    with open(path, "rb", buffering=0) as file, contextlib.suppress(*_DAMAGED):
        fd = file.fileno()
        origin, sections = _outline(fd)
        tables = [section for section in sections if section[0] == _ALL_SYMBOLS]
        for _, table_at, table_size, linked in tables:
            for offset in range(0, min(table_size, os.fstat(fd).st_size), _PIECE_BYTES):
                piece = os.pread(fd, min(_PIECE_BYTES, table_size - offset), table_at + offset)
                strings_at = sections[linked][1]
                for name_at, _, address, size in _matching(piece, _KIND_AT, _THREAD_LOCAL):
                    thread_locals.append(Variable(_name(fd, strings_at + name_at), address, size))
                for name_at, kind, address, size in _matching(piece, _SIZE_AT, _SMALL):
                    if kind & 15 == _OBJECT and size <= 4:
                        name = _name(fd, strings_at + name_at)
                        others.append(Variable(name, address - origin, size))
                yield
    return thread_locals, others


def module_number_at(path: str) -> Generator[None, None, int | None]:
    """Return where the loader puts the library's number among each thread's blocks, on x86-64."""
    with open(path, "rb", buffering=0) as file, contextlib.suppress(*_DAMAGED):
        fd = file.fileno()
        origin, sections = _outline(fd)
        for kind, table_at, table_size, _ in sections:
            if kind == _RELOCATIONS:
                for place in (yield from _search(fd, table_at, table_size, _OWN_MODULE)):
                    if place % _RELOCATION.size == 8:
                        row = os.pread(fd, _RELOCATION.size, table_at + place - 8)
                        return int(_RELOCATION.unpack(row)[0]) - origin
    return None


def functions_at(path: str, distances: set[int]) -> dict[int, str]:
    """The function that holds each of these distances from the file's first byte in memory."""
    names: dict[int, str] = {}
    with open(path, "rb", buffering=0) as file, contextlib.suppress(*_DAMAGED):
        fd = file.fileno()
        origin, sections = _outline(fd)
        tables = {section[0]: section for section in sections}
        _, table_at, table_size, linked = tables.get(_ALL_SYMBOLS) or tables[_DYNAMIC_SYMBOLS]
        addresses = sorted(origin + distance for distance in distances)
        # Unpacking every symbol is slow. Bits 16 to 31 of their addresses pick out the few nearby.
        blocks = {(address >> 16) - back & 0xFFFF for address in addresses for back in (0, 1)}
        for offset in range(0, min(table_size, os.fstat(fd).st_size), _PIECE_BYTES):
            piece = os.pread(fd, min(_PIECE_BYTES, table_size - offset), table_at + offset)
            column = memoryview(piece).cast("H")[_BLOCK_AT // 2 :: _SYMBOL.size // 2]
            for number in compress(count(), map(blocks.__contains__, column)):
                name_at, kind, _, start, size = _SIZED_SYMBOL.unpack_from(
                    piece, number * _SYMBOL.size
                )
                held = addresses[
                    bisect_left(addresses, start) : bisect_left(addresses, start + size)
                ]
                if held and kind & 15 == _FUNCTION:
                    name = _name(fd, sections[linked][1] + name_at, _LONGEST_FUNCTION)
                    names |= {address - origin: name for address in held}
    return names


def _matching(table: bytes, column: int, wanted: re.Pattern[bytes]) -> Iterator[tuple[int, ...]]:
    """The name, kind, address and size of each defined symbol that has such a byte there."""
    for match in wanted.finditer(table[column :: _SYMBOL.size]):
        row = _SIZED_SYMBOL.unpack_from(table, match.start() * _SYMBOL.size)
        name_at, kind, section, address, size = row
        if section:
            yield name_at, kind, address, size


def _name(fd: int, place: int, longest: int = _LONGEST_NAME) -> str:
    return os.fsdecode(os.pread(fd, longest, place).partition(b"\0")[0])


def _search(fd: int, start: int, size: int, wanted: bytes) -> Generator[None, None, list[int]]:
    places = []
    for offset in range(0, min(size, os.fstat(fd).st_size - start), _PIECE_BYTES):
        piece = os.pread(fd, min(_PIECE_BYTES + len(wanted) - 1, size - offset), start + offset)
        place = -1
        while (place := piece.find(wanted, place + 1)) >= 0:
            places.append(offset + place)
        yield
    return places


def _outline(fd: int) -> tuple[int, list[tuple[int, ...]]]:
    """The address of the file's first byte, and its sections."""
    header = os.pread(fd, 64, 0)
    if not header.startswith(_MAGIC):
        return 0, []
    segments_at, sections_at, *shapes = _HEADER.unpack_from(header)
    segments = _table(fd, _SEGMENT, segments_at, *shapes[:2])
    sections = _table(fd, _SECTION, sections_at, *shapes[2:])
    return next(address - place for kind, place, address in segments if kind == _LOADED), sections


def _exported(fd: int, names: Iterable[str]) -> dict[str, int]:
    origin, sections = _outline(fd)
    table = next(section for section in sections if section[0] == _DYNAMIC_SYMBOLS)
    symbols, strings = (
        os.pread(fd, min(size, _MOST_BYTES), place)
        for _, place, size, _ in (table, sections[table[3]])
    )
    # A linker may store one name as the tail of another.
    wanted = {}
    for name in names:
        place = -1
        while (place := strings.find(name.encode() + b"\0", place + 1)) >= 0:
            wanted[place] = name
    return {
        wanted[name]: address - origin
        for name, section, address in _SYMBOL.iter_unpack(symbols)
        if name in wanted and section
    }


def _table(fd: int, row: struct.Struct, place: int, size: int, count: int) -> list[tuple[int, ...]]:
    content = os.pread(fd, min(size * count, _MOST_BYTES), place)
    return [row.unpack_from(content, size * index) for index in range(count)]
