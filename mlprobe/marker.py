"""The optional marker of a step. It counts in a page of memory that an agent can read."""

import mmap
import os
import time

from mlprobe.recording.marks import MAGIC, MARKS

_page: mmap.mmap | None = None
_steps = _samples = _first_us = 0


def step(samples: int = 0) -> None:
    """Call once as each step ends, with the samples that this process trained on in it.

    It writes a few bytes of this process's memory, whether or not anybody is recording. It never
    raises: `samples` that is not a count is taken as 0.
    """
    global _page, _steps, _samples, _first_us
    try:  # noqa: SIM105, as `suppress` would double the cost
        _samples += max(int(samples), 0)
    except Exception:
        pass
    _steps += 1
    try:
        if _page is None:
            # A shared page has a line of its own in /proc/PID/maps, and needs no descriptor.
            _page, _first_us = mmap.mmap(-1, mmap.PAGESIZE), time.monotonic_ns() // 1000
        # `pack_into` would clear the page first, which a reader could see.
        _page[: MARKS.size] = MARKS.pack(MAGIC, _steps, _samples % (1 << 62), _first_us)
    except Exception:
        return


def _start_afresh() -> None:
    global _page, _steps, _samples
    _page, _steps, _samples = None, 0, 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
