"""Follows a growing recording, and cuts recent stretches out of it as recordings of their own.

Each byte is read once. Old samples are dropped and old names are only looked up, so neither a poll
nor a cut costs more as the file grows.
"""

import os
import time
from collections import deque
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, BinaryIO

import msgspec
import pandas as pd

from mlprobe.recording import staging
from mlprobe.recording.chunks import DAMAGE, TABLES_OF_CHUNK, ChunkFile, damage_message
from mlprobe.recording.framing import expand
from mlprobe.recording.migrations.tables import migrate_tables
from mlprobe.recording.reader import Recording, as_table

Row = tuple[Any, ...]

# Tables whose rows name things, and so outlive their chunk. A later row replaces one with its key.
_KEYS = {
    "processes": "process",
    "exits": "process",
    "holdings": "process",
    "gpu_devices": "gpu",
    "gpu_visible": "process",
    "threads": "thread",
    "waits": "wait",
    "frames": "frame",
    "sources": "frame",
    "stacks": "stack",
    "stack_insides": "stack",
    "insides": "inside",
    "native_symbols": "inside library symbol count",
    "settings": "process object owner name",
    "loops": "loop",
    "inner_loops": "frame",
    "still_weights": "model module still",
    "flows": "flow",
    "flow_holders": "flow",
    "spark_stages": "application stage attempt",
    "spark_settings": "application name value",
    "spark_executors": "application executor slots",
    "spark_applications": "application ended",
    "sensors": "name state reason",
    "outcome": "t_us",
}
# Those that stay small go into every cut whole.
_WHOLE = _KEYS.keys() - {
    *("frames", "sources", "stacks", "stack_insides", "insides"),
    *("flows", "flow_holders", "spark_stages"),
}
_ENDED_THREAD = "X"
# No row says that a flow has closed. Past this many, the idle among the older half are forgotten.
_MOST_FLOWS = 100_000


@dataclass
class Chunk:
    t_us: int
    packed: bytes
    waits: dict[int, int]  # how it left each thread that it mentions


class Tail:
    def __init__(self, file: ChunkFile, keep_s: float) -> None:
        self.path, self.header = file.path, file.header
        self.end_us = 0
        self.closed = False
        self.damage = file.damage
        self.named: dict[str, dict[Any, Row]] = {table: {} for table in _KEYS}
        # For each live process, the time up to which its stacks have arrived.
        self.stacks_until_us: dict[int, int] = {}
        self._file, self._layouts = file, file.layouts
        self._columns = {
            table: [column.partition(":")[0] for column in layout.split()]
            for table, layout in self._layouts.items()
        }
        self._keep_us = int(keep_s * 1e6)
        self._most_flows = _MOST_FLOWS
        self._offset = 0
        self._grown_at: float | None = None
        self._chunks: deque[Chunk] = deque()
        # A thread is only written when it changes, so its state may date from a dropped chunk.
        self._waits: dict[int, int] = {}

    @property
    def ended_at(self) -> float:
        return self.header.started_at + self.end_us / 1e6

    @property
    def quiet_s(self) -> float:
        """How long the file has not grown, by our own clock: the node's may differ."""
        return 0.0 if self._grown_at is None else time.monotonic() - self._grown_at

    def poll(self) -> list[Chunk]:
        """Read what has been appended, and return the new chunks that are recent enough to keep."""
        new = 0
        try:
            with staging.current(self.path).open("rb") as file:
                if not self._offset:
                    age_s = max(time.time() - os.fstat(file.fileno()).st_mtime, 0)
                    self._grown_at = time.monotonic() - age_s
                    self._offset = self._file.rows_offset
                    new = self._read(file)
                elif new := self._read(file):
                    self._grown_at = time.monotonic()
        except OSError:
            pass  # a file that is out of reach is a node that has gone silent
        return list(self._chunks)[-new:] if new else []

    def columns(self, chunk: Chunk, table: str, *names: str) -> list[Row]:
        """The named columns of the chunk's rows."""
        return self._pick(TABLES_OF_CHUNK.decode(expand(chunk.packed)), table, *names)

    def field(self, table: str, key: int, column: str) -> Any:
        """One cell of the latest row about a process, thread or flow, or `None`."""
        row = self.named[table].get(key)
        return row[self._columns[table].index(column)] if row else None

    def _read(self, file: BinaryIO) -> int:
        file.seek(self._offset)
        count = 0
        try:
            for offset, t_us, body in self._file.framing.walk(file):
                self.closed = not body
                if body:
                    self._take(self._file.mended_us.get(offset, t_us), body)
                    self._offset = file.tell()
                    count += 1
            self.damage = None
        except (*DAMAGE, ValueError):
            # NFS may show a file's length before its bytes, so this is tried again.
            self.damage = damage_message(self.path, self.end_us)
        return count

    def _pick(self, tables: dict[str, msgspec.Raw], table: str, *names: str) -> list[Row]:
        if table not in tables:
            return []
        cells, columns = self._file.cells(table, tables[table]), self._columns[table]
        return list(zip(*(cells[columns.index(n) :: len(columns)] for n in names), strict=True))

    def _take(self, t_us: int, packed: bytes) -> None:
        tables = TABLES_OF_CHUNK.decode(expand(packed))
        for table in tables.keys() & _KEYS.keys():
            known = self.named[table]
            key_of = itemgetter(*map(self._columns[table].index, _KEYS[table].split()))
            for row in self._pick(tables, table, *self._columns[table]):
                # An exec changes what a process is, but not when it began.
                began = known.get(key_of(row), row)[0] if table == "processes" else row[0]
                known[key_of(row)] = (began, *row[1:])
        spans = self._pick(tables, "stack_samples", "thread", "t_us", "span_us")
        ends_us = {thread: at_us + span_us for thread, at_us, span_us in spans}
        ends_us.update(self._pick(tables, "jvm_samples", "thread", "t_us"))
        for thread, end_us in ends_us.items():
            process = self.field("threads", thread, "process")
            if process is not None and process not in self.named["exits"]:
                self.stacks_until_us[process] = max(self.stacks_until_us.get(process, 0), end_us)
        for (process,) in self._pick(tables, "exits", "process"):
            self.stacks_until_us.pop(process, None)
        waits: dict[int, int] = dict(self._pick(tables, "thread_samples", "thread", "wait"))
        self._chunks.append(Chunk(t_us, packed, waits))
        self.end_us = t_us
        while self._chunks[0].t_us < t_us - self._keep_us:
            self._drop(self._chunks.popleft())
        if len(self.named["flows"]) > self._most_flows:
            self._forget_flows()

    def _forget_flows(self) -> None:
        kept = set(list(self.named["flows"])[-_MOST_FLOWS // 2 :])
        kept |= {flow for c in self._chunks for (flow,) in self.columns(c, "flow_samples", "flow")}
        for table in ("flows", "flow_holders"):
            self.named[table] = {n: row for n, row in self.named[table].items() if n in kept}
        self._most_flows = len(kept) + _MOST_FLOWS // 2

    def _drop(self, chunk: Chunk) -> None:
        self._waits |= chunk.waits
        for thread, wait in chunk.waits.items():
            if self.field("waits", wait, "state") == _ENDED_THREAD:
                del self._waits[thread]
                self.named["threads"].pop(thread, None)
        exits = self.named["exits"]
        while exits and self.field("exits", process := next(iter(exits)), "t_us") <= chunk.t_us:
            for table in ("processes", "holdings", "gpu_visible", "exits"):
                self.named[table].pop(process, None)

    def cut(self, start_us: int, end_us: int) -> Recording:
        """What an agent would have recorded had it only run from `start_us` to `end_us`."""
        cells: dict[str, list[Any]] = {table: [] for table in self._layouts}
        waits = dict(self._waits)
        for chunk in self._chunks:
            if chunk.t_us < start_us:
                waits |= chunk.waits
                continue
            for table, raw in TABLES_OF_CHUNK.decode(expand(chunk.packed)).items():
                if table not in _KEYS:
                    cells[table] += self._file.cells(table, raw)
        tables = {table: as_table(self._layouts[table], cells[table]) for table in cells}

        earlier = tables["thread_samples"][tables["thread_samples"].t_us < start_us]
        waits |= dict(zip(earlier.thread, earlier.wait, strict=True))
        tables["stack_samples"] = _clipped(tables["stack_samples"], start_us, end_us)
        for name, rows in tables.items():
            if "t_us" in rows:
                tables[name] = rows[rows.t_us.between(start_us, end_us)]
        tables["thread_samples"] = self._opening(waits, tables)
        self._add_processes(tables, start_us, end_us)
        self._add_flows(tables)
        self._add_stacks(tables)
        self._add_tasks(tables, start_us, end_us)
        for name, rows in tables.items():
            shifted = {"t_us": (rows.t_us - start_us).clip(lower=0)} if "t_us" in rows else {}
            tables[name] = rows.assign(**shifted).reset_index(drop=True)
        started_at = self.header.started_at + start_us / 1e6
        header = msgspec.structs.replace(self.header, started_at=started_at)
        return Recording(header, migrate_tables(header, tables), self.closed)

    def _table(self, table: str, keys: Any = None) -> pd.DataFrame:
        known = self.named[table]
        rows = known.values() if keys is None else (known[key] for key in keys if key in known)
        return as_table(self._layouts[table], [cell for row in rows for cell in row])

    def _opening(self, waits: dict[int, int], tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """The thread samples, after a row for each living thread that says how it began."""
        samples = tables["thread_samples"]
        living = {
            t: w for t, w in waits.items() if self.field("waits", w, "state") != _ENDED_THREAD
        }
        if not living or tables["ticks"].empty:
            return samples
        opening = pd.DataFrame(living.items(), columns=["thread", "wait"])
        opening = opening.assign(t_us=tables["ticks"].t_us.iloc[0])
        opening = opening.reindex(columns=samples.columns, fill_value=0)
        return pd.concat([opening, samples])

    def _add_processes(self, tables: dict[str, pd.DataFrame], start_us: int, end_us: int) -> None:
        for name in _WHOLE:
            tables[name] = self._table(name)
        for name in ("processes", "exits", "outcome"):
            tables[name] = tables[name][tables[name].t_us <= end_us]
        gone = tables["exits"].process[tables["exits"].t_us < start_us]
        present = set(tables["processes"].process) - set(gone)
        for name, rows in tables.items():
            if "process" in rows:
                tables[name] = rows[rows.process.isin(present)]

    def _add_flows(self, tables: dict[str, pd.DataFrame]) -> None:
        used = sorted(self.named["flows"].keys() & tables["flow_samples"].flow.unique().tolist())
        tables["flow_samples"] = tables["flow_samples"][tables["flow_samples"].flow.isin(used)]
        holders, present = self._table("flow_holders", used), set(tables["processes"].process)
        held = [[process for process in some if process in present] for some in holders.processes]
        holders["processes"] = pd.Series(held, dtype=object)
        tables["flow_holders"] = holders.loc[[bool(some) for some in held]]
        tables["flows"] = self._table("flows", used)
        _renumber(tables, "flow", used)

    def _add_stacks(self, tables: dict[str, pd.DataFrame]) -> None:
        used: set[int] = set()
        for rows in (rows for rows in tables.values() if "stack" in rows):
            for stack in rows["stack"].unique().tolist():
                while stack >= 0 and stack not in used:
                    used.add(stack)
                    stack = self.field("stacks", stack, "parent")
        order = sorted(used)
        stacks = self._table("stacks", order)
        tables["stacks"] = stacks.assign(
            parent=pd.Index(order).get_indexer(pd.Index(stacks.parent))
        )
        for name in ("frames", "sources"):
            tables[name] = self._table(name, stacks.frame.unique().tolist())
        tables["stack_insides"] = self._table("stack_insides", order)
        tables["insides"] = self._table("insides", tables["stack_insides"].inside.unique().tolist())
        _renumber(tables, "stack", order)

    def _add_tasks(self, tables: dict[str, pd.DataFrame], start_us: int, end_us: int) -> None:
        tasks = tables["spark_tasks"]
        tasks = tasks[(tasks.finish_us > start_us) & (tasks.launch_us < end_us)]
        stages = tasks[_KEYS["spark_stages"].split()].itertuples(index=False, name=None)
        tables["spark_stages"] = self._table("spark_stages", dict.fromkeys(stages))
        tables["spark_tasks"] = tasks.assign(
            launch_us=tasks.launch_us - start_us, finish_us=tasks.finish_us - start_us
        )


def _clipped(samples: pd.DataFrame, start_us: int, end_us: int) -> pd.DataFrame:
    starts_us = samples.t_us.clip(start_us, end_us)
    spans_us = (samples.t_us + samples.span_us).clip(start_us, end_us) - starts_us
    return samples.assign(t_us=starts_us, span_us=spans_us)[spans_us > 0]


def _renumber(tables: dict[str, pd.DataFrame], column: str, serials: list[int]) -> None:
    """Analyzers rely on serial numbers that count from 0."""
    index = pd.Index(serials, dtype="int64")
    for name, rows in tables.items():
        if column in rows:
            tables[name] = rows.assign(**{column: index.get_indexer(pd.Index(rows[column]))})
