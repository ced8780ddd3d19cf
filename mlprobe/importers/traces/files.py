"""Tells traces from other files, by their first bytes."""

import contextlib
import json
import re
import zlib
from pathlib import Path

from mlprobe.importers.traces.stream import MOST_VALUE_BYTES, unpacked
from mlprobe.recording.staging import files_under

# Our export may hold a copy of PyTorch's events, and lies in the run's folder.
OUR_MARK = {"otherData": {"exported by": "mlprobe"}}
_SUFFIXES = (".json", ".gz")
_HEAD_BYTES = 1 << 16
_OPENING = re.compile(r"\s*([{\[])")
# One object after another, as in Spark's logs.
_JSON_LINES = re.compile(r"\s*\{.*\}\r?\n\s*\{")
# In a large job, the list of process groups may be far longer than the head.
_KEYS = {
    "{": re.compile(r'"(traceEvents|distributedInfo|deviceProperties)"\s*:'),
    "[": re.compile(r'"ph"\s*:'),
}


def is_trace(path: Path) -> bool:
    """One that is named as PyTorch names them is taken for one, so that its faults are told."""
    if not path.is_file():
        return False
    if ".pt.trace.json" in path.name:
        return True
    head = _head(path)
    if not (opening := _OPENING.match(head)) or _JSON_LINES.match(head):
        return False
    keys = _KEYS[opening[1]]
    # The user's own metadata may come first, and be as long as any one value.
    return bool(
        keys.search(head) or (opening[1] == "{" and keys.search(_head(path, MOST_VALUE_BYTES)))
    )


def traces_in(folder: Path) -> list[Path]:
    ours = json.dumps(OUR_MARK, separators=(",", ":"))[:-1]
    return [
        path
        for path in sorted(path for path in files_under(folder) if path.suffix.lower() in _SUFFIXES)
        # macOS leaves a `._` file beside each that it copies.
        if not path.name.startswith(".") and is_trace(path) and not _head(path).startswith(ours)
    ]


def _head(path: Path, most_bytes: int = _HEAD_BYTES) -> str:
    head = bytearray()
    # What was read before any damage still tells what the file is.
    with contextlib.suppress(OSError, EOFError, zlib.error), path.open("rb") as file:
        source = unpacked(file)
        while len(head) < most_bytes and (piece := source.read1(most_bytes - len(head))):
            head += piece
    return head.decode(json.detect_encoding(head), "replace")
