"""Walks the chunks of a recording, as far as they are whole."""

from array import array
from collections.abc import Container, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import zstandard

from mlprobe.errors import MlprobeError
from mlprobe.recording import staging
from mlprobe.recording.framing import Damage, Decompress, Framing, expand
from mlprobe.recording.header import Header
from mlprobe.recording.migrations.chunks import FRAMINGS, Migration
from mlprobe.recording.schema import FORMAT, MAGIC

DAMAGE = (Damage, msgspec.DecodeError, UnicodeDecodeError)
TABLES_OF_CHUNK = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])
_CELLS = msgspec.msgpack.Decoder(list)


class ChunkFile:
    """A recording's header and extent. Its chunks are checked at once, and decoded on demand."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.closed = False
        # What to tell the user, if some bytes are not the ones that were written.
        self.damage: str | None = None
        # By offset, the true times of chunks whose heads give a false one.
        self.mended_us: dict[int, int] = {}
        self._offsets, self._sizes, self._times_us = array("q"), array("q"), array("q")
        try:
            with self.path.open("rb") as file:
                self.framing = _framing_of(path, file.readline(64))
                first = next(self.framing.walk(file))
                written = msgspec.msgpack.decode(expand(first.body), type=Header)
                self._migration = Migration(self.framing, written)
                self.header = self._migration.header
                self.layouts = self._migration.layouts
                self.rows_offset = file.tell()
                self._index(file)
        except OSError as error:
            raise MlprobeError(f"cannot read {path}: {error.strerror}") from None
        except (StopIteration, *DAMAGE):
            raise MlprobeError(f"{path} is cut or damaged before its first whole chunk") from None

    @property
    def path(self) -> Path:
        return staging.current(self._path)

    @property
    def end_us(self) -> int:
        return self._times_us[-1] if self._times_us else 0

    @property
    def end_offset(self) -> int:
        """Where the last whole chunk ends."""
        if not self._offsets:
            return self.rows_offset
        return self._offsets[-1] + self.framing.head_bytes + self._sizes[-1]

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
        decompress = zstandard.ZstdDecompressor().decompress
        with self.path.open("rb") as file:
            for index, t_us in enumerate(self._times_us):
                try:
                    chunk = self._decode(file, index, tables, decompress)
                except DAMAGE:
                    self.closed = False
                    self.damage = damage_message(self.path, t_us)
                    return
                yield t_us, chunk

    def cells(self, table: str, packed: msgspec.Raw) -> list[Any]:
        """A table's rows in one chunk."""
        return self._migration.cells(table, _CELLS.decode(packed))

    def _decode(
        self, file: BinaryIO, index: int, tables: Container[str] | None, decompress: Decompress
    ) -> dict[str, list[Any]]:
        file.seek(self._offsets[index] + self.framing.head_bytes)
        packed = TABLES_OF_CHUNK.decode(expand(file.read(self._sizes[index]), decompress))
        wanted = (table for table in packed if tables is None or table in tables)
        return {table: self.cells(table, packed[table]) for table in wanted}

    def _index(self, file: BinaryIO) -> None:
        closed_us = -1
        damaged = False
        try:
            for offset, t_us, body in self.framing.walk(file):
                if not body:
                    self.closed = True
                    closed_us = t_us
                    break
                self._offsets.append(offset)
                self._sizes.append(len(body))
                self._times_us.append(t_us)
        except Damage:
            damaged = True
        latest_row_us = partial(self._latest_row_us, file)
        for index in self._migration.mend_times(self._times_us, closed_us, latest_row_us):
            self.mended_us[self._offsets[index]] = self._times_us[index]
        if damaged:
            self.damage = damage_message(self.path, self.end_us)

    def _latest_row_us(self, file: BinaryIO, index: int) -> int:
        rows = self._decode(file, index, ("ticks", "cost"), zstandard.decompress)
        times_us = (cells[:: len(self.layouts[table].split())] for table, cells in rows.items())
        return int(max((t_us for some in times_us for t_us in some), default=0))


def damage_message(path: Path, t_us: int) -> str:
    return (
        f"{path} is damaged after {t_us / 1e6:.0f} s, so only what came before is used."
        " If it is a copy, copy it again."
    )


def _framing_of(path: Path, first_line: bytes) -> Framing:
    if framing := FRAMINGS.get(first_line):
        return framing
    if not first_line:
        raise MlprobeError(f"{path} is empty")
    version = first_line.removeprefix(MAGIC).rstrip(b"\n")
    if first_line.startswith(MAGIC) and version.isdigit() and int(version) > FORMAT:
        raise MlprobeError(
            f"{path} has recording format {int(version)}, and this mlprobe reads up to {FORMAT}.\n"
            "Please upgrade mlprobe. If no newer one wrote it, its first line is damaged."
        )
    raise MlprobeError(f"{path} is not an mlprobe recording, or its first line is damaged")
