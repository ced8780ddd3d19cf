"""The one error that users see, and how it is printed."""

import contextlib
import os


class MlprobeError(Exception):
    """A problem the user can fix. The message names the cause; no traceback is shown."""


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, so that text cannot drive a terminal."""
    return "".join(c if c.isprintable() else _spelled(c) for c in text)


def _spelled(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # a byte that was not UTF-8, kept by surrogateescape
        return f"\\x{code - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def say(*lines: str) -> None:
    """Write a message to standard error. A closed or full stream is no reason to fail."""
    text = "mlprobe: " + "\n         ".join(map(printable, lines)) + "\n"
    with contextlib.suppress(OSError):
        os.write(2, text.encode())
