"""Tells the files that mlprobe wrote from a user's files of the same name, by what they hold."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

Recognizer = Callable[[Path], bool]

_END_BYTES = 1 << 16
_LARGEST_BYTES = 1 << 30
_PAGE_FOOTER = b"<footer>Made by mlprobe "


class _Verdict(msgspec.Struct):
    bottleneck: str
    headline: str


class _Summary(msgspec.Struct):
    """Keys that the summary of every release has."""

    format: int
    verdict: _Verdict
    activities: msgspec.Raw
    sensors: msgspec.Raw


def is_summary(path: Path) -> bool:
    try:
        msgspec.json.decode(_content(path), type=_Summary)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True


def is_page(path: Path) -> bool:
    return _PAGE_FOOTER in _content(path)


def marked_with(mark: bytes) -> Recognizer:
    """For a format that has this mark near its start or its end."""

    def has_mark(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_END_BYTES)
            file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0))
            return mark in start or mark in file.read()

    return has_mark


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.stat().st_size <= _LARGEST_BYTES else b""
