"""The symbols that a program or library exports. Stripping leaves these in place."""

import os
import struct
from collections.abc import Iterable

_MAGIC = b"\x7fELF\2\1"  # 64 bits, little-endian
_HEADER = struct.Struct("<32xQQ6xHHHH")  # where the segments and sections are, and how many
_SEGMENT = struct.Struct("<I4xQQ")  # type, place in the file, address
_SECTION = struct.Struct("<4xI16xQQI")  # type, place in the file, size, linked section
_SYMBOL = struct.Struct("<I2xHQ8x")  # name, section, address
_LOADED, _DYNAMIC_SYMBOLS = 1, 11
_MOST_BYTES = 32 << 20


def exported(path: str, names: Iterable[str]) -> dict[str, int]:
    """Each name that the file defines, and its distance from the file's first byte in memory."""
    with open(path, "rb", buffering=0) as file:
        try:
            return _exported(file.fileno(), names)
        except (struct.error, StopIteration, IndexError, OverflowError):
            return {}


def _exported(fd: int, names: Iterable[str]) -> dict[str, int]:
    header = os.pread(fd, 64, 0)
    if not header.startswith(_MAGIC):
        return {}
    segments_at, sections_at, *shapes = _HEADER.unpack_from(header)
    segments = _table(fd, _SEGMENT, segments_at, *shapes[:2])
    sections = _table(fd, _SECTION, sections_at, *shapes[2:])
    origin = next(address - place for kind, place, address in segments if kind == _LOADED)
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
