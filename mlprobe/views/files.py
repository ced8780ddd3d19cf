"""Writes our files, each whole or not at all, and never over a file that we did not write."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from mlprobe.analyzers.summary import Analysis
from mlprobe.errors import MlprobeError, say
from mlprobe.recording.ownership import Recognizer, is_page, is_summary
from mlprobe.views.html import report_page


def summary_json(analysis: Analysis) -> str:
    return json.dumps(analysis.summary.as_dict(), indent=2, allow_nan=False) + "\n"


def write_report(analysis: Analysis, folder: Path) -> Path:
    report = write_own(folder / "report.html", report_page.render(analysis), is_page)
    write_own(folder / "summary.json", summary_json(analysis), is_summary)
    return report


def write_own(path: Path, content: str | bytes, is_ours: Recognizer, named: bool = False) -> Path:
    """Write to `path`, or beside it if somebody else's file is there. Return where it went.

    A path that the user `named` may also be a pipe, a link, or an empty file as `mktemp` makes.
    """
    if named and (path.is_fifo() or path.is_char_device()):
        path.write_bytes(_encoded(content))
        return path
    if named and path.is_dir():
        raise MlprobeError(f"cannot write {path}: Is a directory")
    if named and os.path.isfile(path) and (not path.stat().st_size or _is_own(path, is_ours)):
        write_whole(path.resolve(), content)
        return path
    place = next(name for name in _names_for(path) if _is_free(name, is_ours))
    write_whole(place, content)
    if place != path:
        say(f"{path} is not mlprobe's, so it stays as it is. Ours is {place}")
    return place


def _names_for(path: Path) -> Iterator[Path]:
    yield path
    yield path.with_name(f"mlprobe-{path.name}")
    for number in itertools.count(2):
        yield path.with_name(f"mlprobe-{number}-{path.name}")


def _is_free(path: Path, is_ours: Recognizer) -> bool:
    return not os.path.lexists(path) or (not path.is_symlink() and _is_own(path, is_ours))


def _is_own(path: Path, is_ours: Recognizer) -> bool:
    try:
        return path.is_file() and is_ours(path)
    except OSError:  # what cannot be read may be anybody's
        return False


def _encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def write_whole(path: Path, content: str | bytes) -> None:
    """For a path that is known to be ours."""
    # Several nodes may be writing the same file, so each has a draft of its own.
    draft = path.parent / f".{path.name}.{os.urandom(4).hex()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_encoded(content))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise MlprobeError(f"cannot write {path}: {error.strerror}") from None
