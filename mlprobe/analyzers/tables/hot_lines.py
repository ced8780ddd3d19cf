"""The slowest lines as the views list them: the workers' own, and other roles' apart."""

from typing import Any

from mlprobe.analyzers.summary import Analysis, records
from mlprobe.analyzers.tables.catalog import table_of
from mlprobe.analyzers.vocabulary import Activity, Role


def workers_lines(analysis: Analysis) -> list[dict[str, Any]]:
    """The summary's lines, each with the activity that led in it."""
    table = table_of(analysis, "lines")
    own = table[table.role == Role.WORKER].drop_duplicates(["file", "line"])
    leading = dict(zip(zip(own.file, own.line, strict=True), own.activity, strict=True))
    return [
        line.as_dict()
        | {"role": Role.WORKER, "activity": leading.get((line.file, line.line), Activity.UNKNOWN)}
        for line in analysis.summary.lines
    ]


def others_lines(analysis: Analysis, most: int) -> list[dict[str, Any]]:
    """Each share is of the time of the processes in that role."""
    table = table_of(analysis, "lines")
    return records(table[table.role != Role.WORKER].head(most))
