"""Writes summary.json and report.html, each whole or not at all."""

import json
import os
from pathlib import Path

from mlprobe.analyzers.summary import Analysis
from mlprobe.errors import MlprobeError
from mlprobe.views.html import report_page


def summary_json(analysis: Analysis) -> str:
    return json.dumps(analysis.summary.as_dict(), indent=2, allow_nan=False) + "\n"


def write_report(analysis: Analysis, folder: Path) -> Path:
    report = folder / "report.html"
    write_whole(report, report_page.render(analysis))
    write_whole(folder / "summary.json", summary_json(analysis))
    return report


def write_whole(path: Path, content: str | bytes) -> None:
    # Several nodes may be writing the same file, so each has a draft of its own.
    draft = path.parent / f".{path.name}.{os.urandom(4).hex()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise MlprobeError(f"cannot write {path}: {error.strerror}") from None
