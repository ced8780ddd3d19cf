"""The bytes around each chunk: its size, its time, and the checksums that guard all three."""

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import zstandard

from mlprobe.recording.schema import FORMAT, MAGIC, MAX_CHUNK_BYTES

# A head with this size ends a recording that was closed properly.
END_SIZE = 0xFFFFFFFF
PLACE = struct.Struct("<Iq")
_CRC = struct.Struct("<I")
Decompress = Callable[[bytes], bytes]


class Damage(ValueError):
    """These bytes are not the ones that were written."""


class Packed(NamedTuple):
    """A chunk as it lies in the file. The end mark has no body."""

    offset: int
    t_us: int
    body: bytes


class Framing:
    first_line = b"%s%d\n" % (MAGIC, FORMAT)
    head_bytes = PLACE.size + 2 * _CRC.size

    def pack(self, t_us: int, body: bytes = b"") -> bytes:
        """A chunk with its head or, without a body, the end mark."""
        head = PLACE.pack(len(body) or END_SIZE, t_us) + _CRC.pack(zlib.crc32(body))
        return head + _CRC.pack(zlib.crc32(head)) + body

    def check_head(self, head: bytes) -> None:
        if _CRC.pack(zlib.crc32(head[: -_CRC.size])) != head[-_CRC.size :]:
            raise Damage

    def check_body(self, head: bytes, body: bytes) -> None:
        if zlib.crc32(body) != _CRC.unpack_from(head, PLACE.size)[0]:
            raise Damage

    def unpack(self, head: bytes) -> tuple[int, int]:
        """The size of the body that follows, which is 0 at the end mark, and its time."""
        self.check_head(head)
        size, t_us = PLACE.unpack_from(head)
        if size != END_SIZE and not 0 < size <= MAX_CHUNK_BYTES:
            raise Damage
        return 0 if size == END_SIZE else size, t_us

    def walk(self, file: BinaryIO) -> Iterator[Packed]:
        """The whole chunks from here on, and the end mark. Raises `Damage` at one that changed."""
        offset, head_bytes = file.tell(), self.head_bytes
        # A power cut can leave a run of zeros at the end of a file.
        while len(head := file.read(head_bytes)) == head_bytes and any(head):
            size, t_us = self.unpack(head)
            if len(body := file.read(size)) < size:
                return
            self.check_body(head, body)
            yield Packed(offset, t_us, body)
            if not body:
                return
            offset += head_bytes + size


CURRENT = Framing()


def expand(body: bytes, decompress: Decompress = zstandard.decompress) -> bytes:
    """A reader of many chunks passes its own decompressor's method, since one is slow to make."""
    try:
        if 0 <= zstandard.frame_content_size(body) <= MAX_CHUNK_BYTES:
            return decompress(body)
    except zstandard.ZstdError:
        pass
    raise Damage
