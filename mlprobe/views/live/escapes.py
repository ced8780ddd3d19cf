"""Terminal sequences that keep the bottom rows apart while a job's output scrolls above them.

Each leaves the cursor on the job's text, where it was. This imports nothing, since the wrapper
needs `RELEASE` for a viewer that has died.
"""

_SAVE, _RESTORE = "\x1b7", "\x1b8"
_DOWN = "\x1bD"  # a line feed that keeps its column, and scrolls at the bottom
_WHOLE_SCREEN = f"{_SAVE}\x1b[r{_RESTORE}"

# A resize moves the panel to rows that we cannot know, but they are all below the cursor.
RELEASE = f"{_WHOLE_SCREEN}{_DOWN}{_SAVE}\r\x1b[0m\x1b[J{_RESTORE}\x1b[A"


def make_room(height: int) -> str:
    """Scroll until at least `height` rows lie below the cursor."""
    return f"{_DOWN * height}\x1b[{height}A"


def paint(lines: list[str], rows: int) -> str:
    """Draw the bottom rows. The region starts at the top, so what leaves it reaches scrollback."""
    top = rows - len(lines)
    drawn = (f"\x1b[{top + n};1H\x1b[2K{line}" for n, line in enumerate(lines, 1))
    return f"{_SAVE}\x1b[0m\x1b[1;{top}r{''.join(drawn)}{_RESTORE}"
