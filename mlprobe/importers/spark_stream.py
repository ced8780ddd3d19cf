"""The lines of a Spark event log: plain or compressed, single or rolling, finished or growing."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import lz4.block
import zstandard

from mlprobe.errors import MlprobeError

# SQL plans make the longest lines, seldom over a few MB.
MAX_LINE_BYTES = 64 << 20
# Real logs expand 10 to 100 times. The limit applies once a file has grown past the longest line.
MAX_EXPANSION = 1000

_ROLLED = re.compile(r"(?:events|EVENT_LOG)_(\d+)(?:_.*)?")
_LINE = re.compile(rb"\S[^\n]*")
_LZ4_HEAD = struct.Struct("<8sBIII")
_LZ4_STORED = 0x10
_LZ4_LARGEST_BLOCK = 32 << 20
# 4 bytes of zstd can stand for 128 kB, so it is fed in pieces that cannot swell past the limits.
_PACKED_PIECE_BYTES = 1024
_PLAIN_PIECE_BYTES = 1 << 20
_UNSUPPORTED = {b"\x82SNAPPY": "snappy", b"ZV\x00": "lzf", b"ZV\x01": "lzf", b"PK\x03\x04": "zip"}
_DAMAGE = (zstandard.ZstdError, zlib.error, lz4.block.LZ4BlockError)


def rolled_files(folder: Path) -> list[Path]:
    """A rolling log's parts, in order. A compacted part replaces all before it."""
    parts = sorted(
        (int(match[1]), path.suffix == ".compact", path)
        for path in folder.iterdir()
        if (match := _ROLLED.fullmatch(path.name)) and path.suffix != ".crc"
    )
    first = max((index for index, part in enumerate(parts) if part[1]), default=0)
    return [path for _, _, path in parts[first:]]


def is_rolling_log(path: Path) -> bool:
    return path.is_dir() and bool(rolled_files(path))


class _Lz4Blocks:
    """lz4-java's block stream, which Spark wrote before it took up zstd."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def decompress(self, data: bytes) -> bytes:
        pending = self._pending
        pending += data
        blocks = []
        while len(pending) >= _LZ4_HEAD.size:
            magic, token, packed, size, _ = _LZ4_HEAD.unpack_from(pending)
            # No lz4 block expands more than 255 times.
            if (
                magic != b"LZ4Block"
                or size > min(_LZ4_LARGEST_BLOCK, 256 * packed)
                or packed > 2 * size
            ):
                raise lz4.block.LZ4BlockError("bad block header")
            if len(pending) < (end := _LZ4_HEAD.size + packed):
                break
            block = bytes(pending[_LZ4_HEAD.size : end])
            del pending[:end]
            stored = token & 0xF0 == _LZ4_STORED
            blocks.append(block if stored else lz4.block.decompress(block, uncompressed_size=size))
        return b"".join(blocks)


class LogFile:
    """One file. Each call of `lines` goes on from where the last stopped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = False
        self._file: BinaryIO = path.open("rb")
        self._expand: Callable[[bytes], bytes] | None = None
        self._partial = bytearray()
        self._expanded = 0

    def lines(self) -> Iterator[bytes]:
        self._expand = self._expand or self._codec()
        piece_bytes = _PLAIN_PIECE_BYTES if self._expand is bytes else _PACKED_PIECE_BYTES
        while self._expand and not self.damaged and (piece := self._file.read(piece_bytes)):
            try:
                text = self._expand(piece)
            except _DAMAGE:
                self.damaged = True
                return
            self._expanded += len(text)
            if self._expanded > max(MAX_LINE_BYTES, MAX_EXPANSION * self._file.tell()):
                raise MlprobeError(f"{self.path} expands over {MAX_EXPANSION} times, the limit.")
            first, newline, rest = text.partition(b"\n")
            self._partial += first
            if len(self._partial) > MAX_LINE_BYTES:
                raise MlprobeError(
                    f"{self.path} has a line over {MAX_LINE_BYTES >> 20} MiB, the limit."
                )
            if newline:
                whole, _, last = rest.rpartition(b"\n")
                line, self._partial = bytes(self._partial), bytearray(last)
                yield line
                yield from _LINE.findall(whole)

    @property
    def read_bytes(self) -> int:
        return self._file.tell()

    def close(self) -> bytes:
        """Return what follows the last line end."""
        self._file.close()
        return bytes(self._partial)

    def _codec(self) -> Callable[[bytes], bytes] | None:
        start = self._file.read(8)
        self._file.seek(0)
        if len(start) < 8:
            return None
        if start.startswith(zstandard.FRAME_HEADER):
            return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
        if start == b"LZ4Block":
            return _Lz4Blocks().decompress
        if start.startswith(b"\x1f\x8b"):
            return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress
        for magic, name in _UNSUPPORTED.items():
            if start.startswith(magic):
                raise MlprobeError(f"{self.path} is packed with {name}. Unpack it first.")
        return bytes
