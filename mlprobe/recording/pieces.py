"""Reads a recording's samples a stretch at a time, so that a week needs no more memory than an
hour."""

import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.reader import Recording, as_table, mismatch_as_error, read_tables

_SAMPLES = ("thread_samples", "stack_samples", "jvm_samples", "gc_samples", "flow_samples")
_PIECE_CELLS = 3_000_000
_CELL_BYTES = struct.calcsize("q")
# Stacks reach the file this much later than the time that they describe, at most.
_LAG_US = 90_000_000


def read_outline(file: ChunkFile) -> Recording:
    """Everything but the samples."""
    return read_tables(file, file.layouts.keys() - _SAMPLES)


def read_pieces(file: ChunkFile, outline: Recording) -> Iterator[Recording]:
    """The outline with the samples of each stretch in turn. Neighbours share a tick."""
    layouts = file.layouts
    cutter = _Cutter(outline)
    packed = {table: bytearray() for table in _SAMPLES}

    def take() -> dict[str, pd.DataFrame]:
        cells = {table: memoryview(packed[table]).cast("q") for table in _SAMPLES}
        packed.update({table: bytearray() for table in _SAMPLES})
        return {table: as_table(layouts[table], cells[table]) for table in _SAMPLES}

    with mismatch_as_error(file):
        for t_us, chunk in file.timed_chunks(_SAMPLES):
            for table, new in chunk.items():
                # This takes half the time of `array.fromlist`.
                packed[table] += struct.Struct(f"{len(new)}q").pack(*new)
            if sum(map(len, packed.values())) > _PIECE_CELLS * _CELL_BYTES and (
                until_us := cutter.tick_before(t_us - _LAG_US)
            ):
                yield cutter.cut(take(), until_us)
        yield cutter.cut(take(), None)


class _Cutter:
    def __init__(self, outline: Recording) -> None:
        self._outline = outline
        self._ticks_us = outline["ticks"].t_us.to_numpy()
        self._since_us: int | None = None
        self._left: dict[str, pd.DataFrame] = {}
        self._ended = outline["waits"].wait[outline["waits"].state.isin(["X", "Z"])]

    def tick_before(self, t_us: int) -> int | None:
        """If there is one since the last cut."""
        index = int(np.searchsorted(self._ticks_us, t_us)) - 1
        found = index > 0 and self._ticks_us[index] > (self._since_us or 0)
        return int(self._ticks_us[index]) if found else None

    def cut(self, new: dict[str, pd.DataFrame], until_us: int | None) -> Recording:
        tables = {
            name: pd.concat([self._left[name], rows], ignore_index=True) if self._left else rows
            for name, rows in new.items()
        }
        ticks = self._outline["ticks"]
        if self._since_us is not None:
            ticks = ticks[ticks.t_us >= self._since_us]
            tables["stack_samples"] = _clipped(tables["stack_samples"], self._since_us, None)
        if until_us is not None:
            stacks = tables["stack_samples"]
            self._left = {name: rows[rows.t_us > until_us] for name, rows in tables.items()}
            tables = {name: rows[rows.t_us <= until_us] for name, rows in tables.items()}
            self._left["stack_samples"] = _clipped(stacks, until_us, None)
            tables["stack_samples"] = _clipped(stacks, None, until_us)
            # A thread is written only when it changes, so the next piece starts from its last row.
            last = tables["thread_samples"].drop_duplicates("thread", keep="last")
            last = last[~last.wait.isin(self._ended)]
            self._left["thread_samples"] = pd.concat(
                [
                    last.assign(t_us=until_us, span_us=0, run_us=0, queue_us=0),
                    self._left["thread_samples"],
                ]
            )
            ticks = ticks[ticks.t_us <= until_us]
            tables["outcome"] = self._outline["outcome"][:0]
        self._since_us = until_us
        tables = {name: rows.reset_index(drop=True) for name, rows in tables.items()}
        return replace(self._outline, tables=self._outline.tables | tables | {"ticks": ticks})


def _clipped(stacks: pd.DataFrame, since_us: int | None, until_us: int | None) -> pd.DataFrame:
    starts_us = stacks.t_us.clip(since_us, until_us)
    spans_us = (stacks.t_us + stacks.span_us).clip(since_us, until_us) - starts_us
    return stacks.assign(t_us=starts_us, span_us=spans_us)[spans_us > 0]
