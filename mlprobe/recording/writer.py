"""Appends rows to a recording, one masked and compressed chunk for each flush."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import zstandard

from mlprobe.errors import printable
from mlprobe.recording.framing import CURRENT
from mlprobe.recording.header import Header
from mlprobe.recording.masking.rows import mask_cells, mask_header
from mlprobe.recording.schema import TABLES

_COMPRESSOR = zstandard.ZstdCompressor(level=3, write_checksum=True)


class Writer:
    def __init__(self, to: Path | BinaryIO, header: Header, origin: float | None = None) -> None:
        """`origin` is the reading of `time.monotonic` that matches `header.started_at`."""
        self._origin = time.monotonic() if origin is None else origin
        self.origin_us = int(self._origin * 1e6)
        self._file = to.open("xb") if isinstance(to, Path) else to
        self._cells: defaultdict[str, list[Any]] = defaultdict(list)
        self._layouts = TABLES | header.tables
        self._file.write(CURRENT.first_line)
        self._append(msgspec.structs.asdict(mask_header(header)), 0)

    def now_us(self) -> int:
        return int((time.monotonic() - self._origin) * 1e6)

    def add(self, table: str, *row: Any) -> None:
        self._cells[table] += row

    def flush(self, t_us: int) -> None:
        cells, self._cells = self._cells, defaultdict(list)
        for table, rows in cells.items():
            mask_cells(table, rows, self._layouts)
        self._append(cells, t_us)

    def close(self, t_us: int) -> None:
        self.flush(t_us)
        self._file.write(CURRENT.pack(t_us))
        self._file.close()

    def _append(self, content: dict[str, Any], t_us: int) -> None:
        self._file.write(chunk_of(content, t_us))
        self._file.flush()


def chunk_of(content: dict[str, Any], t_us: int) -> bytes:
    try:
        packed = msgspec.msgpack.encode(content)
    except UnicodeEncodeError:  # rare, so the common path does not pay for the walk
        packed = msgspec.msgpack.encode(_encodable(content))
    return CURRENT.pack(t_us, _COMPRESSOR.compress(packed))


def _encodable(value: Any) -> Any:
    """Spell out the bytes of names and arguments that were not UTF-8."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value
