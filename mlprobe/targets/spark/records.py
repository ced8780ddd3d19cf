"""Rows as DataFrame records. Executors import this, so it stays clear of slow `pyspark.ml`."""

from array import array
from collections.abc import Iterator

from mlprobe.targets.data import Rows


def records(rows: Rows) -> Iterator[tuple[float, array]]:
    """An array is pickled as its bytes, where a list would be pickled number by number."""
    for label, row in zip(rows.y, rows.x, strict=True):
        yield float(label), array("f", row.tobytes())
