"""What is put right chunk by chunk. It needs no pandas, which a record-only install lacks."""

from collections.abc import Callable, MutableSequence
from typing import Any

from mlprobe.recording.framing import CURRENT, END_SIZE, PLACE, Framing, expand
from mlprobe.recording.header import Header
from mlprobe.recording.masking.rows import mask_cells, mask_header
from mlprobe.recording.schema import MAGIC, TABLES

# The columns that tables have gained since the first release, and what an older row gets in each.
_ADDED_COLUMNS: dict[str, dict[str, Any]] = {
    "insides": {"input_shape:list": [], "input_dtype:str": ""},
    "spark_jobs": {"outcome": -1, "query": -1},
    "spark_stages": {
        "again": 0,
        "planned_tasks": -1,
        "fits": 0,
        "action:str": "",
        "place:str": "",
        "query": -1,
    },
    "spark_tasks": {"spilled_bytes": -1, "task": -1, "outcome": -1, "speculative": -1},
}


class Format1(Framing):
    """Its only checksum is zstd's own, which leaves out the chunk's head."""

    first_line = MAGIC + b"1\n"
    head_bytes = PLACE.size

    def pack(self, t_us: int, body: bytes = b"") -> bytes:
        return PLACE.pack(len(body) or END_SIZE, t_us) + body

    def check_head(self, head: bytes) -> None:
        pass

    def check_body(self, head: bytes, body: bytes) -> None:
        if body:
            expand(body)


FRAMINGS = {framing.first_line: framing for framing in (Format1(), CURRENT)}


class Migration:
    """Of one file. `layouts` describes the cells that it hands on."""

    def __init__(self, framing: Framing, header: Header) -> None:
        self._framing = framing
        # Earlier releases masked less of the job's text.
        self.header = mask_header(header)
        self.layouts = TABLES | header.tables
        self._fillers: dict[str, list[Any]] = {}
        for table, added in _ADDED_COLUMNS.items():
            written = self.layouts[table].split()
            if missing := [column for column in added if column not in written]:
                self.layouts[table] = " ".join([*written, *missing])
                self._fillers[table] = [added[column] for column in missing]

    def cells(self, table: str, cells: list[Any]) -> list[Any]:
        """A table's rows in one chunk, laid end to end."""
        if filler := self._fillers.get(table):
            width = len(self.layouts[table].split()) - len(filler)
            rows = (cells[start : start + width] for start in range(0, len(cells), width))
            cells = [cell for row in rows for cell in (*row, *filler)]
        return mask_cells(table, cells, self.layouts)

    def mend_times(
        self, times_us: MutableSequence[int], closed_us: int, latest_row_us: Callable[[int], int]
    ) -> list[int]:
        """Corrects the times of chunks in place, and returns which chunks had a false one.

        A time without a checksum is believed only between its neighbours'. The rows have one. The
        last chunk has no later neighbour, but the end mark repeats its time.
        """
        if not isinstance(self._framing, Format1):
            return []
        mended = []
        before_us = 0
        for index, t_us in enumerate(times_us):
            last = index == len(times_us) - 1
            if not (t_us == closed_us if last else before_us <= t_us <= times_us[index + 1]):
                times_us[index] = max(before_us, latest_row_us(index))
                mended.append(index)
            before_us = times_us[index]
        return mended
