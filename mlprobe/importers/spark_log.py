"""Reads a whole event log, as a stream."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlprobe.errors import MlprobeError
from mlprobe.importers.spark_events import Application
from mlprobe.importers.spark_stream import LogFile, rolled_files

# Some other file is given up on once its other lines outnumber its events by this many.
_MOST_FOREIGN_LINES = 100


@dataclass
class SparkLog:
    cells: dict[str, Any]  # each table's rows, end to end. Times count from 1970
    complete: bool
    notes: list[str]


def _foreign(path: Path) -> MlprobeError:
    return MlprobeError(f"{path} is not an mlprobe recording or a Spark event log")


def read_log(path: Path) -> SparkLog:
    cells: defaultdict[str, Any] = defaultdict(list, spark_tasks=array("q"))
    application = Application(
        0,
        lambda table, *row: cells[table].extend(array("q", row) if table == "spark_tasks" else row),
    )
    notes = []
    try:
        for part in rolled_files(path) if path.is_dir() else [path]:
            file = LogFile(part)
            for line in file.lines():
                application.feed(line)
                if application.bad_lines > _MOST_FOREIGN_LINES + application.events:
                    raise _foreign(path)
            bad_lines = application.bad_lines
            application.feed(file.close())
            application.bad_lines = bad_lines  # an unfinished log may stop in mid-line
            if file.damaged:
                notes.append(f"{part.name} is damaged, and was read as far as it could be.")
    except OSError as error:
        raise MlprobeError(f"cannot read {error.filename}: {error.strerror}") from None
    if not application.events:
        raise _foreign(path)
    if application.bad_lines:
        notes.append(f"Lines left out because they are not whole events: {application.bad_lines}.")
    return SparkLog(cells, application.ended and not notes, notes)
