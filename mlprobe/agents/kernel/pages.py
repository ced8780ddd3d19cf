"""Which of its pages a process shares, from a sample of /proc/PID/pagemap (Linux 4.2).

smaps_rollup has the exact figure, but it walks every page, at about 25 ms for each GB, and the
process's mmap calls wait meanwhile. A sample takes the same few microseconds at any size.
"""

import mmap
import os
import random
import re
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from mlprobe.agents.kernel.memory_limits import PROC

_ENTRY_BYTES = 8
_TOP_BYTE = 7 if sys.byteorder == "little" else 0
# An entry's top byte has these flags: present (0x80), of a file (0x20), mapped only here (0x01).
_SHARED, _EXCLUSIVE = 0x80, 0x81
# A place is this many pages in a row. They cost little more to read than one.
_PLACE_PAGES = 16
# Most of a thread's stack or an allocator's arena is reserved and never touched.
_MOST_TRIED_PLACES = 8192
_PRIVATE_RANGE = re.compile(rb"^(\w+)-(\w+) rw.p", re.MULTILINE)
_SHARED_RANGE = re.compile(
    rb"^(\w+)-(\w+) ...s (\w+) (\S+ \d+) +/(?:dev/shm/|dev/zero|memfd:|SYSV)", re.MULTILINE
)
# Its multiples fall evenly between 0 and 1, however many are taken, and follow no array's stride.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Place:
    first_page: int
    pages: int
    anonymous_pages: int  # that were resident when it was chosen


@dataclass(frozen=True)
class Sample:
    """Places all over a process's anonymous memory. Any stretch of the list is spread evenly."""

    places: list[Place]
    resident_bytes: int  # that they stand for


def choose_sample(pid: int, wanted_places: int) -> Sample:
    """Raises `OSError` if the kernel refuses, or the process has ended."""
    ranges = [
        range(int(start, 16) // mmap.PAGESIZE, int(end, 16) // mmap.PAGESIZE)
        for start, end in _PRIVATE_RANGE.findall((PROC / f"{pid}/maps").read_bytes())
    ]
    places: list[Place] = []
    tried_pages = 0
    with open(PROC / f"{pid}/pagemap", "rb", buffering=0) as file:
        for first_page, pages in _spread_over(ranges):
            flags = _flags(file.fileno(), first_page, pages)
            tried_pages += pages
            if anonymous_pages := flags.count(_SHARED) + flags.count(_EXCLUSIVE):
                places.append(Place(first_page, pages, anonymous_pages))
            if len(places) == wanted_places:
                break
    resident_part = sum(place.anonymous_pages for place in places) / max(tried_pages, 1)
    return Sample(places, int(resident_part * sum(map(len, ranges)) * mmap.PAGESIZE))


def shared_part(places: Sequence[Place], pid: int, with_pid: int | None = None) -> float:
    """Of the pages that these places had, the part that it shares, and `with_pid` does too."""
    flags = _flags_at(places, pid)
    if with_pid is None:
        shared_pages = flags.count(_SHARED)
    else:
        pairs = zip(flags, _flags_at(places, with_pid), strict=True)
        shared_pages = sum(own == other == _SHARED for own, other in pairs)
    return min(shared_pages / sum(place.anonymous_pages for place in places), 1)


def shared_memory_pieces(pid: int) -> dict[tuple[bytes, bytes], int]:
    """The bytes of each piece of shared memory that it maps, by the piece's file and offset."""
    return {
        (file, offset): int(end, 16) - int(start, 16)
        for start, end, offset, file in _SHARED_RANGE.findall((PROC / f"{pid}/maps").read_bytes())
    }


def _spread_over(ranges: list[range]) -> Iterator[tuple[int, int]]:
    """The first page and the length of each place to try."""
    starts = [range(pages.start, pages.stop, _PLACE_PAGES) for pages in ranges]
    ends = list(accumulate(map(len, starts)))
    offset = random.random()  # so that the errors of separate samples cancel
    for index in range(_MOST_TRIED_PLACES if ends else 0):
        position = int((offset + index * _GOLDEN_RATIO) % 1 * ends[-1])
        which = bisect_right(ends, position)
        first_page = starts[which][position - ends[which]]
        yield first_page, min(_PLACE_PAGES, ranges[which].stop - first_page)


def _flags_at(places: Sequence[Place], pid: int) -> bytes:
    with open(PROC / f"{pid}/pagemap", "rb", buffering=0) as file:
        return b"".join(_flags(file.fileno(), place.first_page, place.pages) for place in places)


def _flags(descriptor: int, first_page: int, pages: int) -> bytes:
    entries = os.pread(descriptor, pages * _ENTRY_BYTES, first_page * _ENTRY_BYTES)
    if not entries:
        raise ProcessLookupError
    return entries[_TOP_BYTE::_ENTRY_BYTES]
