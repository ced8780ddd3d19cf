"""Which files make up one event log, in what order, and what is missing from them.

A log is one file, Spark's numbered parts, or Databricks' dated ones. They may lie in a folder or a
zip, or be listed one by one.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from mlprobe.recording.schema import SUFFIX

_Name = TypeVar("_Name", bound=PurePath)

_NUMBERED = re.compile(r"(?:events|EVENT_LOG)_(\d{1,9})(?:_([^.]*))?(?:\..*)?")
# The part that is being written has no date, and comes last.
_DATED = re.compile(r"eventlog(?:-(\d{4}-\d\d-\d\d--[\d-]+))?(?:\.gz)?")
# Markers and checksums of Spark, Hadoop and macOS.
_NO_EVENTS = re.compile(r"appstatus_.*|\..*|.*\.crc|APPLICATION_COMPLETE|SPARK_VERSION_.*")
# YARN runs an application again when its driver fails, and numbers the attempts.
_ATTEMPT = re.compile(r"(?:eventlog_v2_)?(application_\d+_\d+)_(\d{1,9})(?:\..*)?")
_MOST_NAMED = 5


def rolled_files(folder: Path) -> list[Path]:
    """The parts of the rolling log in this folder, in order."""
    return in_order([path for path in folder.iterdir() if _is_part(path) and path.is_file()])


def is_rolling_log(path: Path) -> bool:
    return path.is_dir() and bool(rolled_files(path)) and not any(path.glob(f"*{SUFFIX}"))


def logs_among(names: Iterable[_Name]) -> dict[PurePath, list[_Name]]:
    """Each log's parts, under the name of its folder or of its only file."""
    logs: dict[PurePath, list[_Name]] = {}
    for name in names:
        if not _NO_EVENTS.fullmatch(name.name):
            numbered = _NUMBERED.fullmatch(name.name)
            key: PurePath = name.parent if _is_part(name) else name
            if numbered and numbered[2] and not key.name.endswith(numbered[2]):
                key /= numbered[2]  # parts that were taken out of their own folder
            logs.setdefault(key, []).append(name)
    return {key: in_order(parts) for key, parts in logs.items()}


def last_attempt(logs: Iterable[PurePath]) -> PurePath | None:
    """`None` unless these are all attempts at one application."""
    found = {log: _ATTEMPT.fullmatch(log.name) for log in logs}
    attempts = {log: (match[1], int(match[2])) for log, match in found.items() if match}
    if len(attempts) < len(found) or len({name for name, _ in attempts.values()}) != 1:
        return None
    return max(attempts, key=attempts.__getitem__)


def in_order(parts: Sequence[_Name]) -> list[_Name]:
    """A compacted part replaces all before it. A part that is also there unpacked counts once."""
    by_place = {_place(part): part for part in sorted(parts, key=_is_compacted)}
    ordered = [by_place[place] for place in sorted(by_place)]
    first = max((index for index, part in enumerate(ordered) if _is_compacted(part)), default=0)
    return ordered[first:]


def gaps_in(parts: Sequence[PurePath]) -> list[str]:
    """What the names of a log's parts, in order, show to be missing."""
    compacted = bool(parts) and _is_compacted(parts[0])
    numbers = [int(match[1]) for part in parts if (match := _NUMBERED.fullmatch(part.name))]
    gaps = missing_parts(numbers, first=numbers[0] if compacted and numbers else 1)
    if compacted:
        gaps.append(
            "The history server compacted this log, so the figures leave out the jobs that had"
            " ended by then. To keep them, unset"
            " spark.history.fs.eventLog.rolling.maxFilesToRetain."
        )
    return gaps


def missing_parts(numbers: Sequence[int], first: int) -> list[str]:
    spans = [
        f"{before + 1}" if after == before + 2 else f"{before + 1} to {after - 1}"
        for before, after in zip([first - 1, *numbers], numbers, strict=False)
        if after > before + 1
    ]
    if not spans:
        return []
    return [f"The log lacks part {some(spans)}, so the figures leave out what happened there."]


def some(names: Sequence[object]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(map(str, names[:_MOST_NAMED])) + (f" and {more} more" if more > 0 else "")


def _is_part(path: PurePath) -> bool:
    name = path.name
    return bool(_NUMBERED.fullmatch(name) or _DATED.fullmatch(name)) and path.suffix != ".crc"


def _is_compacted(part: PurePath) -> bool:
    return part.suffix == ".compact"


def _place(part: PurePath) -> tuple[int, str]:
    if numbered := _NUMBERED.fullmatch(part.name):
        return int(numbered[1]), numbered[2] or ""
    dated = _DATED.fullmatch(part.name)
    return (0, dated[1]) if dated and dated[1] else (1, "")
