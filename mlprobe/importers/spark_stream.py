"""The lines of one file of a Spark event log: plain or compressed, finished or growing."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO
from zipfile import BadZipFile

import lz4.block
import zstandard

from mlprobe.errors import MlprobeError

# SQL plans make the longest lines, seldom over a few MB.
MAX_LINE_BYTES = 64 << 20
# Real logs expand 10 to 100 times. The limit applies once a log has grown past the longest line.
MAX_EXPANSION = 1000

_LINE = re.compile(rb"\S[^\n]*")
_LZ4_HEAD = struct.Struct("<8sBIII")
_GZIP = zlib.MAX_WBITS | 16
_TAR_AT, _TAR = 257, b"ustar"
_LZ4_STORED = 0x10
_LZ4_LARGEST_BLOCK = 32 << 20
# 4 bytes of zstd can stand for 128 kB, so it is fed in pieces that cannot swell past the limits.
_PACKED_PIECE_BYTES = 1024
_PLAIN_PIECE_BYTES = 1 << 20
_UNSUPPORTED = {b"\x82SNAPPY": "snappy", b"ZV\x00": "lzf", b"ZV\x01": "lzf", b"PK\x03\x04": "zip"}
_DAMAGE = (zstandard.ZstdError, zlib.error, lz4.block.LZ4BlockError, BadZipFile, EOFError)


class Expansion:
    """Holds all the files of one log to the limit together."""

    def __init__(self) -> None:
        self._packed = self._expanded = 0.0

    def add(self, path: Path, packed_bytes: float, expanded_bytes: int) -> None:
        self._packed += packed_bytes
        self._expanded += expanded_bytes
        if self._expanded > max(MAX_LINE_BYTES, MAX_EXPANSION * self._packed):
            raise MlprobeError(f"{path} expands over {MAX_EXPANSION} times, the limit.")


class _GzipMembers:
    """Joining gzip files makes one, whose members follow each other."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP)

    @property
    def is_whole(self) -> bool:
        return self._member.eof

    def decompress(self, data: bytes) -> bytes:
        texts = []
        while data := data.lstrip(b"\0") if self._member.eof else data:  # tapes pad with zeros
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP)
            try:
                texts.append(self._member.decompress(data))
            except zlib.error:
                if not texts:
                    raise
                break  # the members before it are good, and this one is never whole
            data = self._member.unused_data
        return b"".join(texts)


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

    def __init__(
        self,
        path: Path,
        stream: IO[bytes] | None = None,
        expansion: Expansion | None = None,
        shrunk: float = 1,
    ) -> None:
        """A zip's member comes as a `stream`, each byte of which took `shrunk` bytes there."""
        self.path = path
        self.damaged = False
        self._file = stream or path.open("rb")
        self._expansion = expansion or Expansion()
        self._shrunk = shrunk
        self._expand: Callable[[bytes], bytes] | None = None
        self._gzip: _GzipMembers | None = None
        self._partial = bytearray()
        self._has_text = False

    def lines(self) -> Iterator[bytes]:
        try:
            self._expand = self._expand or self._codec()
            yield from self._lines()
        except _DAMAGE:
            self.damaged = True

    def _lines(self) -> Iterator[bytes]:
        piece_bytes = _PLAIN_PIECE_BYTES if self._expand is bytes else _PACKED_PIECE_BYTES
        while self._expand and not self.damaged and (piece := self._file.read(piece_bytes)):
            text = self._expand(piece)
            self._expansion.add(self.path, len(piece) * self._shrunk, len(text))
            if not self._has_text and text.startswith(_TAR, _TAR_AT):
                raise MlprobeError(f"{self.path} is packed with tar. Unpack it first.")
            self._has_text |= bool(text)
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
        self.damaged |= bool(self._gzip and not self._gzip.is_whole)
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
            self._gzip = _GzipMembers()
            return self._gzip.decompress
        for magic, name in _UNSUPPORTED.items():
            if start.startswith(magic):
                raise MlprobeError(f"{self.path} is packed with {name}. Unpack it first.")
        return bytes
