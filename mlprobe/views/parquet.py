"""A run's tables as Parquet files."""

import importlib.util
from pathlib import Path

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.errors import MlprobeError
from mlprobe.views.files import write_whole


def require_pyarrow() -> None:
    if not importlib.util.find_spec("pyarrow"):
        raise MlprobeError("writing Parquet needs pyarrow: pip install 'mlprobe[parquet]'")


def write_tables(analysis: Analysis, folder: Path) -> None:
    """Empty tables are written too, so that none is left over from another run."""
    for name, table in tables_of(analysis).items():
        write_whole(folder / f"{name}.parquet", table.to_parquet(engine="pyarrow", index=False))
