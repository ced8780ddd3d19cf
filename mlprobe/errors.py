"""The one error that users see, and how it is printed."""

import contextlib
import os


class MlprobeError(Exception):
    """A problem the user can fix. The message names the cause; no traceback is shown."""


def cause_of(error: BaseException) -> str:
    """Any failure in one line, without a full stop."""
    if isinstance(error, MlprobeError):
        return str(error).replace("\n", " ").rstrip(".")
    if isinstance(error, MemoryError):
        return "there is not enough memory (see `ulimit -v`)"
    if isinstance(error, OSError) and error.strerror:
        if not isinstance(error.filename, str | bytes | os.PathLike):
            return f"the system refused: {error.strerror}"
        return f"cannot use {os.fsdecode(error.filename)}: {error.strerror}"
    last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
    return f"it failed with {type(error).__name__}: {last_line[:300]}"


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
        os.write(2, text.encode(errors="replace"))
