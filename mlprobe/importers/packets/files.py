"""The packets of a pcap or pcapng file, as a stream."""

import gzip
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame
import zstandard

from mlprobe.errors import MlprobeError

# Unix time in µs, the interface, its link type, the length on the wire, and the bytes captured.
Packet = tuple[int, int, int, int, bytes]

# The byte order, and the stamp's units in a microsecond.
_PCAP = {
    b"\xd4\xc3\xb2\xa1": ("<", 1),
    b"\xa1\xb2\xc3\xd4": (">", 1),
    b"\x4d\x3c\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\x3c\x4d": (">", 1000),
}
_PCAPNG = b"\x0a\x0d\x0d\x0a"
_PCAPNG_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _STATISTICS, _PACKET = 0x0A0D0D0A, 1, 2, 3, 5, 6
_RESOLUTION, _OFFSET = 9, 14  # options of an interface
_DROPS = (5, 7)  # options of its statistics: dropped by the interface, and by the system
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5": zstandard.open,
    b"\x04\x22": lz4.frame.open,
}
# lz4 raises RuntimeError.
_UNPACKING_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError, RuntimeError)
_PIECE_BYTES = 1 << 18
# BIG TCP's packets reach 512 kB. A longer record is damage, not data.
_LONGEST_RECORD_BYTES = 16 << 20
_YEAR_9999_US = 253_370_764_800_000_000


class _Interface(NamedTuple):
    number: int
    link: int
    units_per_s: int
    offset_us: int


class _Damage(Exception):
    pass


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        return _COMPRESSED.get(file.read(2), open)(path, "rb")


def is_capture(path: Path) -> bool:
    try:
        with _open(path) as file:
            magic = file.read(4)
    except (OSError, *_UNPACKING_ERRORS):
        return False
    return magic in _PCAP or magic == _PCAPNG


class CaptureFile:
    """Its attributes are settled once `packets` has run out."""

    def __init__(self, path: Path, first_interface: int = 0) -> None:
        self.path = path
        self.problem: str | None = None
        self.drops: dict[int, int] = {}  # by interface, where the file says
        self._next_interface = first_interface

    def packets(self) -> Iterator[Packet]:
        try:
            with _open(self.path) as self._file:
                head = self._extend(b"", 24)
                if len(head) < 24:
                    raise MlprobeError(f"{self.path} is a capture that ends within its header")
                yield from self._pcapng(head) if head.startswith(_PCAPNG) else self._pcap(head)
        except (_Damage, struct.error, IndexError):
            self.problem = "is damaged"
        except OSError as error:
            raise MlprobeError(f"cannot read {self.path}: {error.strerror}") from None

    def _extend(self, rest: bytes, wanted: int) -> bytes:
        """Read on until there are `wanted` bytes, or the file ends."""
        if wanted > _LONGEST_RECORD_BYTES:
            raise _Damage
        try:
            while len(rest) < wanted and (piece := self._file.read1(_PIECE_BYTES)):
                rest += piece
        except _UNPACKING_ERRORS:
            self.problem = "was cut short or is damaged"
        if 0 < len(rest) < wanted:
            self.problem = self.problem or "was cut short"
        return rest

    def _pcap(self, buffer: bytes) -> Iterator[Packet]:
        order, units = _PCAP[buffer[:4]]
        link = struct.unpack_from(f"{order}I", buffer, 20)[0] & 0xFFFF  # the rest describes an FCS
        record = struct.Struct(f"{order}IIII").unpack_from
        interface, at, wanted = self._next_interface, 24, 16
        while (filled := len(buffer := self._extend(buffer[at:], wanted))) >= wanted:
            at, wanted = 0, 16
            while at + 16 <= filled:
                seconds, part, captured, wire_bytes = record(buffer, at)
                if (end := at + 16 + captured) > filled:
                    wanted += captured
                    break
                if not captured and not wire_bytes:  # the zeros that a crash leaves
                    raise _Damage
                t_us = seconds * 1_000_000 + part // units
                yield t_us, interface, link, wire_bytes, buffer[at + 16 : end]
                at = end

    def _pcapng(self, buffer: bytes) -> Iterator[Packet]:
        interfaces: list[_Interface] = []
        order, at, wanted, t_us = "<", 0, 12, 0
        block, enhanced = struct.Struct("<II").unpack_from, struct.Struct("<5I").unpack_from
        while (filled := len(buffer := self._extend(buffer[at:], wanted))) >= wanted:
            at, wanted = 0, 12
            while at + 12 <= filled:
                kind, size = block(buffer, at)
                if kind == _SECTION:  # each has its own byte order and interfaces
                    if not (order := _PCAPNG_ORDERS.get(buffer[at + 8 : at + 12], "")):
                        raise _Damage
                    block = struct.Struct(f"{order}II").unpack_from
                    enhanced = struct.Struct(f"{order}5I").unpack_from
                    interfaces, size = [], block(buffer, at)[1]
                if size < 12 or size & 3:
                    raise _Damage
                if (end := at + size) > filled:
                    wanted = size
                    break
                if kind in (_PACKET, _OLD_PACKET):
                    index, high, low, captured, wire_bytes = enhanced(buffer, at + 8)
                    if kind == _OLD_PACKET:
                        index = struct.unpack_from(f"{order}H", buffer, at + 8)[0]
                    number, link, units_per_s, offset_us = interfaces[index]
                    t_us = (high << 32 | low) * 1_000_000 // units_per_s + offset_us
                    if captured > size - 32 or not 0 <= t_us < _YEAR_9999_US:
                        raise _Damage
                    yield t_us, number, link, wire_bytes, buffer[at + 28 : at + 28 + captured]
                elif kind == _SIMPLE_PACKET:  # it has no time of its own
                    wire_bytes = struct.unpack_from(f"{order}I", buffer, at + 8)[0]
                    number, link, _, _ = interfaces[0]
                    yield t_us, number, link, wire_bytes, buffer[at + 12 : end - 4][:wire_bytes]
                elif kind == _INTERFACE:
                    interfaces.append(self._interface(order, buffer[at + 8 : end - 4]))
                elif kind == _STATISTICS:
                    self._note_drops(order, buffer[at + 8 : end - 4], interfaces)
                at = end

    def _interface(self, order: str, body: bytes) -> _Interface:
        options = _options(order, body[8:])
        resolution = options.get(_RESOLUTION, b"\x06")[0]
        self._next_interface += 1
        return _Interface(
            self._next_interface - 1,
            struct.unpack_from(f"{order}H", body)[0],
            2 ** (resolution & 0x7F) if resolution & 0x80 else 10**resolution,
            struct.unpack(f"{order}q", options.get(_OFFSET, bytes(8)))[0] * 1_000_000,
        )

    def _note_drops(self, order: str, body: bytes, interfaces: list[_Interface]) -> None:
        options = _options(order, body[12:])
        if counts := [struct.unpack(f"{order}Q", options[c])[0] for c in _DROPS if c in options]:
            self.drops[interfaces[struct.unpack_from(f"{order}I", body)[0]].number] = sum(counts)


def _options(order: str, data: bytes) -> dict[int, bytes]:
    options, at = {}, 0
    while at + 4 <= len(data):
        code, size = struct.unpack_from(f"{order}HH", data, at)
        options[code] = data[at + 4 : at + 4 + size]
        at += 4 + (size + 3) // 4 * 4
    return options
