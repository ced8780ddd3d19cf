"""Finds where PyTorch counts its backward passes: a private variable of `libtorch_cpu.so`."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mlprobe.agents.kernel import elf

# Some releases define it twice, and use one.
_SYMBOL = "_ZN5torch8autograd12_GLOBAL__N_113graph_task_idE"
_LIBRARY = re.compile(rb"^(\w+)-\w+ \S+ 0+ \S+ \d+ +(/.*/libtorch_cpu\.so)$", re.M)
_UNREADABLE = (OSError, ValueError, TypeError, RuntimeError)


class BackwardCounters:
    def __init__(self) -> None:
        self._places: dict[str, list[int]] = {}  # by build id

    def find(self, pid: int) -> Iterator[list[int] | None]:
        """Yield `None` after each piece of the search, and at last the counter's addresses."""
        addresses = []
        with contextlib.suppress(OSError):
            if found := _LIBRARY.search(Path(f"/proc/{pid}/maps").read_bytes()):
                path = os.fsdecode(found[2])
                path = next(filter(os.path.isfile, (f"/proc/{pid}/root{path}", path)), path)
                build = elf.build_id(path)
                if (places := self._places.get(build or path, _stored(build))) is None:
                    places = yield from elf.private(path, _SYMBOL)
                    _store(build, places)
                self._places[build or path] = places
                addresses = [int(found[1], 16) + place for place in places]
        yield addresses


def _cache_file(build: str) -> Path:
    """The search reads 90 MB, which on a network file system takes seconds."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "mlprobe", f"torch-{build}.json")


def _stored(build: str) -> list[int] | None:
    with contextlib.suppress(*_UNREADABLE):
        return [int(place) for place in json.loads(_cache_file(build).read_bytes())]
    return None


def _store(build: str, places: list[int]) -> None:
    """A file that is cut short is not JSON, so agents may race."""
    with contextlib.suppress(*_UNREADABLE):
        if build and places:
            _cache_file(build).parent.mkdir(parents=True, exist_ok=True)
            _cache_file(build).write_text(json.dumps(places))
