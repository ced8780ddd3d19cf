"""A run's tables as Parquet files."""

from pathlib import Path

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.views.files import write_whole


def write_tables(analysis: Analysis, folder: Path) -> None:
    """Empty tables are written too, so that none is left over from another run."""
    for name, table in tables_of(analysis).items():
        write_whole(folder / f"{name}.parquet", table.to_parquet(engine="pyarrow", index=False))
