"""Reads a recording into pandas tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.header import Header
from mlprobe.recording.schema import TABLES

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
    layouts = TABLES | file.header.tables
    cells: dict[str, list[Any]] = {table: [] for table in layouts}
    batches: dict[str, list[pd.DataFrame]] = {table: [] for table in layouts}
    try:
        for chunk in file.chunks():
            for table, new in chunk.items():
                cells[table] += new
                if len(cells[table]) > _BATCH_CELLS:
                    batches[table].append(as_table(layouts[table], cells[table]))
                    cells[table] = []
        tables = {
            table: pd.concat([*batches[table], as_table(layout, cells[table])], ignore_index=True)
            for table, layout in layouts.items()
        }
    except (KeyError, TypeError, ValueError, OverflowError):
        raise MlprobeError(f"{path} is damaged: its rows do not match its header") from None
    return Recording(file.header, tables, file.closed)


def as_table(layout: str, cells: list[Any]) -> pd.DataFrame:
    """`cells` holds the rows end to end."""
    columns = layout.split()
    if ":" not in layout:
        rows = np.asarray(cells, dtype=np.int64).reshape(-1, len(columns))
        return pd.DataFrame(rows, columns=columns, copy=False)
    return pd.DataFrame(
        {
            column.partition(":")[0]: pd.Series(
                cells[index :: len(columns)], dtype=object if ":" in column else np.int64
            )
            for index, column in enumerate(columns)
        }
    )
