"""Reads a recording into pandas tables."""

import contextlib
import functools
import math
import struct
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.header import Header
from mlprobe.recording.migrations.tables import migrate_tables
from mlprobe.recording.schema import LEFT_RUNNING

# Python integers take several times the memory of an array's, so they are packed in batches.
_BATCH_CELLS = 500_000


@dataclass
class Recording:
    header: Header
    tables: dict[str, pd.DataFrame]
    closed: bool

    def __getitem__(self, table: str) -> pd.DataFrame:
        return self.tables[table]

    @property
    def end_us(self) -> int:
        times = [self[table].t_us.to_numpy() for table in ("ticks", "outcome")]
        return int(np.concatenate(times).max(initial=0))


def read(path: Path) -> Recording:
    file = ChunkFile(path)
    return read_tables(file, file.layouts)


def read_tables(file: ChunkFile, wanted: Container[str], most_cells: float = math.inf) -> Recording:
    """The other tables are left empty. Reading stops with the chunk that passes `most_cells`."""
    layouts = file.layouts
    cells: dict[str, list[Any]] = {table: [] for table in layouts}
    batches: dict[str, list[pd.DataFrame]] = {table: [] for table in layouts}
    with mismatch_as_error(file):
        for _, chunk in file.timed_chunks(wanted):
            for table, new in chunk.items():
                cells[table] += new
                most_cells -= len(new)
                if len(cells[table]) > _BATCH_CELLS:
                    batches[table].append(as_table(layouts[table], cells[table]))
                    cells[table] = []
            if most_cells < 0:
                break
        tables = {table: as_table(layout, cells[table]) for table, layout in layouts.items()}
        for table, earlier in batches.items():
            if earlier:
                tables[table] = pd.concat([*earlier, tables[table]], ignore_index=True)
        tables = migrate_tables(file.header, tables)
    goes_on = (tables["sensors"]["name"] == LEFT_RUNNING).any()
    return Recording(file.header, tables, file.closed and not goes_on)


@contextlib.contextmanager
def mismatch_as_error(file: ChunkFile) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError, struct.error):
        raise MlprobeError(f"{file.path} is damaged: its rows do not match its header") from None


def as_table(layout: str, cells: Sequence[Any]) -> pd.DataFrame:
    """`cells` holds the rows end to end."""
    return _table(layout, cells) if len(cells) else _empty_table(layout).copy()


@functools.cache
def _empty_table(layout: str) -> pd.DataFrame:
    """Most of a recording's tables are empty, and one is much slower to build than to copy."""
    return _table(layout, [])


def _table(layout: str, cells: Sequence[Any]) -> pd.DataFrame:
    columns = layout.split()
    if ":" not in layout:
        rows = np.asarray(cells, dtype=np.int64).reshape(-1, len(columns))
        return pd.DataFrame(np.asfortranarray(rows), columns=columns, copy=False)
    return pd.DataFrame(
        {
            column.partition(":")[0]: pd.Series(
                cells[index :: len(columns)], dtype=object if ":" in column else np.int64
            )
            for index, column in enumerate(columns)
        }
    )
