"""Reads a whole event log, as a stream."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from mlprobe.errors import MlprobeError
from mlprobe.importers import spark_parts
from mlprobe.importers.spark_events import Application
from mlprobe.importers.spark_stream import Expansion, LogFile
from mlprobe.importers.spark_zip import ZippedLog, is_zip

# Some other file is given up on once its other lines outnumber its events by this many.
_MOST_FOREIGN_LINES = 100


@dataclass
class SparkLog:
    cells: dict[str, Any]  # each table's rows, end to end. Times count from 1970
    complete: bool
    notes: list[str]
    losses: list[str] = field(default_factory=list)  # the notes that say what is missing


def read_log(*paths: Path) -> SparkLog:
    """From a file, a zip, a rolling log's folder, or the parts of one log in any order."""
    path, expansion = paths[0], Expansion()
    try:
        if len(paths) == 1 and path.is_file() and is_zip(path):
            with closing(ZippedLog(path, expansion)) as zipped:
                return _read(path, *zipped.choose(), zipped.open)
        return _read(path, _parts(paths), [], lambda part: LogFile(Path(part), None, expansion))
    except OSError as error:
        raise MlprobeError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _parts(paths: Sequence[Path]) -> list[Path]:
    if len(paths) == 1 and not paths[0].is_dir():
        return [paths[0]]
    files = spark_parts.rolled_files(paths[0]) if len(paths) == 1 else paths
    logs = spark_parts.logs_among(file.absolute() for file in files)
    if len(logs) != 1:
        raise MlprobeError(
            f"{spark_parts.some([file.name for file in files])} are not the parts of one Spark"
            " event log. Give a log on its own, or recordings only."
        )
    return next(iter(logs.values()))


def _read(
    source: Path, parts: Sequence[PurePath], notes: list[str], open_: Callable[[PurePath], LogFile]
) -> SparkLog:
    cells: defaultdict[str, Any] = defaultdict(list, spark_tasks=array("q"))
    application = Application(
        0,
        lambda table, *row: cells[table].extend(array("q", row) if table == "spark_tasks" else row),
    )
    foreign = MlprobeError(
        f"{source} is not an mlprobe recording or a Spark event log, nor a PyTorch trace"
    )
    damaged = []
    for part in parts:
        application.begin_part()
        with closing(open_(part)) as file:
            for line in file.lines():
                application.feed(line)
                if application.bad_lines > _MOST_FOREIGN_LINES + application.events:
                    raise foreign
        bad_lines = application.bad_lines
        application.feed(file.close())
        if part is parts[-1]:
            application.bad_lines = bad_lines  # an unfinished log may stop in mid-line
        if file.damaged:
            damaged.append(part.name)
    application.close()
    if not application.events:
        raise foreign
    losses = _gaps(parts, application)
    if damaged:
        losses.append(f"Damaged, and read as far as they could be: {spark_parts.some(damaged)}.")
    if application.bad_lines:
        losses.append(f"Lines left out because they are not whole events: {application.bad_lines}.")
    return SparkLog(cells, application.ended and not losses, notes + losses, losses)


def _gaps(parts: Sequence[PurePath], application: Application) -> list[str]:
    """The parts' names say it best. Failing those, Databricks' count of them, or the tasks'."""
    gaps = spark_parts.gaps_in(parts) or spark_parts.missing_parts(application.rollover_numbers, 0)
    if not gaps and (tasks := application.unstarted_tasks):
        return [f"The log lacks a part, in which {tasks:,} tasks began. The figures leave it out."]
    return gaps
