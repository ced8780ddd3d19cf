"""Walks the chunks of a recording, as far as they are whole."""

import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import zstandard

from mlprobe.errors import MlprobeError
from mlprobe.recording.header import Header
from mlprobe.recording.schema import CHUNK_HEAD, END_SIZE, FORMAT, MAGIC, MAX_CHUNK_BYTES

DAMAGE = (zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError)
TABLES_OF_CHUNK = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])
_CELLS = msgspec.msgpack.Decoder(list)


class ChunkFile:
    """A recording's header and extent. Its chunks are read on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                _check_format(path, file.readline(64))
                self._places, self.end_us, self.closed = _index(file)
                offset, size, _ = self._places.pop(0)
                self.header = msgspec.msgpack.decode(_expand(file, offset, size), type=Header)
        except OSError as error:
            raise MlprobeError(f"cannot read {path}: {error.strerror}") from None
        except (IndexError, *DAMAGE):
            raise MlprobeError(f"{path} is cut or damaged before its first whole chunk") from None

    @property
    def ended_at(self) -> float:
        return self.header.started_at + self.end_us / 1e6

    def chunks(self) -> Iterator[dict[str, list[Any]]]:
        """Yield each chunk's cells by table. Damage ends the walk and clears `closed`."""
        return (chunk for _, chunk in self.timed_chunks())

    def timed_chunks(
        self, tables: Container[str] | None = None
    ) -> Iterator[tuple[int, dict[str, list[Any]]]]:
        """The same, with each chunk's time, and decoding only the given tables."""
        with self.path.open("rb") as file:
            for offset, size, t_us in self._places:
                try:
                    packed = TABLES_OF_CHUNK.decode(_expand(file, offset, size))
                    wanted = (table for table in packed if tables is None or table in tables)
                    chunk = {table: _CELLS.decode(packed[table]) for table in wanted}
                except DAMAGE:
                    self.closed = False
                    return
                yield t_us, chunk


def _check_format(path: Path, first_line: bytes) -> None:
    if not first_line:
        raise MlprobeError(f"{path} is empty")
    version = first_line.removeprefix(MAGIC).rstrip(b"\n")
    if not first_line.startswith(MAGIC) or not version.isdigit():
        raise MlprobeError(f"{path} is not an mlprobe recording")
    if int(version) > FORMAT:
        raise MlprobeError(
            f"{path} has recording format {int(version)}, and this mlprobe reads up to {FORMAT}.\n"
            "Please upgrade mlprobe."
        )


def _index(file: BinaryIO) -> tuple[list[tuple[int, int, int]], int, bool]:
    """Return where the whole chunks lie, the time of the last, and whether the end mark follows."""
    length = os.fstat(file.fileno()).st_size
    places: list[tuple[int, int, int]] = []
    end_us = 0
    while len(head := file.read(CHUNK_HEAD.size)) == CHUNK_HEAD.size:
        size, t_us = CHUNK_HEAD.unpack(head)
        if size == END_SIZE:
            return places, end_us, True
        # A size of 0 is the run of zeros that a power cut can leave at the end of a file.
        if size == 0 or file.tell() + size > length:
            break
        places.append((file.tell(), size, t_us))
        end_us = t_us
        file.seek(size, os.SEEK_CUR)
    return places, end_us, False


def _expand(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return expand(file.read(size))


def expand(chunk: bytes) -> bytes:
    if not 0 <= zstandard.frame_content_size(chunk) <= MAX_CHUNK_BYTES:
        raise zstandard.ZstdError("the chunk claims an impossible size")
    return zstandard.decompress(chunk)
