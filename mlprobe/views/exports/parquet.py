"""A run's tables as Parquet files."""

import io
from pathlib import Path

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.recording.ownership import marked_with
from mlprobe.views.files import write_own

# In the file's metadata. pandas drops it, so a table that a user saves again is theirs.
_MARK = b"exported by mlprobe"


def write_tables(analysis: Analysis, folder: Path) -> None:
    """Empty tables are written too, so that none is left over from another run."""
    import pyarrow
    import pyarrow.parquet

    for name, table in tables_of(analysis).items():
        arrow = pyarrow.Table.from_pandas(table, preserve_index=False)
        marked = arrow.replace_schema_metadata(arrow.schema.metadata | {_MARK: b""})
        content = io.BytesIO()
        pyarrow.parquet.write_table(marked, content)
        write_own(folder / f"{name}.parquet", content.getvalue(), marked_with(_MARK))
