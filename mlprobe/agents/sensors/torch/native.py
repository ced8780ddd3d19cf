"""The native function beneath each operator, where `perf_event_open` is allowed.

An operator takes far less than the time between two stack samples, so a steady stream of native
samples could not be matched with them. Instead a stack sample asks for one native sample, at once.
"""

import contextlib
import ctypes
import functools
import os
from collections import Counter, defaultdict
from dataclasses import dataclass

from mlprobe.agents.kernel import elf
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.system import perf
from mlprobe.agents.sensors.system.tree import Process
from mlprobe.agents.sensors.torch.libraries import Libraries
from mlprobe.recording.writer import Writer

# A few samples show where most of an operator's time is, and after them it costs nothing more.
_SAMPLES_OF_EACH, _MOST_OPERATORS = 5, 2000
_MOST_PROCESSES = 16
# Looking addresses up reads a library's whole table, so they are gathered for this long at
# first, and for longer and longer after that. A short job has ended before it is done.
_LOOK_UP_US, _LOOK_UP_GROWTH = 300_000_000, 10
_LONGEST_SYMBOL = 200


@dataclass
class _Target:
    tid: int
    sampler: perf.OnDemand
    libraries: Libraries
    asked_for: int | None = None  # the inside whose sample is on its way


class NativeSymbols(Sensor):
    name = "native_symbols"

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._is_on = False
        self._targets: dict[Process, _Target] = {}
        self._asked: Counter[int] = Counter()
        # By library: how often each inside was seen at each distance from the library's start.
        self._unnamed: defaultdict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._looked_up_us = 0

    def start(self) -> None:
        self._is_on = True

    def sample(self, process: Process, tid: int, libraries: Libraries, inside: int) -> None:
        """Call just after the thread was seen in an operator, with the number of that inside."""
        is_new = inside not in self._asked
        if self._asked[inside] >= _SAMPLES_OF_EACH or (
            is_new and len(self._asked) >= _MOST_OPERATORS
        ):
            return
        target = self._targets.get(process) or self._open(process, tid, libraries)
        if target and target.tid == tid and self._collect(target):
            target.asked_for = inside
            target.sampler.take_one()
            self._asked[inside] += 1

    def forget(self, process: Process) -> None:
        if target := self._targets.pop(process, None):
            target.sampler.close()

    def survey(self, t_us: int) -> None:
        for target in self._targets.values():
            self._collect(target)
        if self._unnamed and t_us >= _LOOK_UP_GROWTH * self._looked_up_us + _LOOK_UP_US:
            self._look_up(t_us)

    def finish(self, t_us: int) -> None:
        self._look_up(t_us)

    def _open(self, process: Process, tid: int, libraries: Libraries) -> _Target | None:
        if not self._is_on or len(self._targets) >= _MOST_PROCESSES:
            return None
        try:
            self._targets[process] = _Target(tid, perf.OnDemand(tid), libraries)
        except ProcessLookupError:
            return None
        except OSError as error:
            self._is_on = False
            self.fell_short(
                f"The kernel refused perf_event_open ({error.strerror}), so operators have no"
                " native symbols. To get them, set kernel.perf_event_paranoid=2."
            )
        return self._targets.get(process)

    def _collect(self, target: _Target) -> bool:
        """Whether the last sample that was asked for has come."""
        if target.asked_for is None:
            return True
        for address, *_ in target.sampler.drain():
            with contextlib.suppress(OSError, KeyError):  # the process has ended, or unloaded it
                # Code that was generated as the job ran is in no library.
                if path := target.libraries.holder(address, self.writer.now_us()):
                    start, _ = target.libraries.bases[os.path.basename(path)]
                    place = target.asked_for, address - start
                    self._unnamed[target.libraries.lasting(path)][place] += 1
            target.asked_for = None
            return True
        return False

    def _look_up(self, t_us: int) -> None:
        self._looked_up_us = t_us
        for path, seen in self._unnamed.items():
            with contextlib.suppress(OSError):
                names = elf.functions_at(path, {distance for _, distance in seen})
                counts: Counter[tuple[int, str]] = Counter()
                for (inside, distance), count in seen.items():
                    counts[inside, names.get(distance, "")] += count
                for (inside, name), count in counts.items():
                    symbol = _demangled(name)[:_LONGEST_SYMBOL]
                    self.writer.add("native_symbols", inside, os.path.basename(path), symbol, count)
                    self.delivered()
        self._unnamed.clear()


@functools.lru_cache(maxsize=1024)
def _demangled(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    if not (text := demangle(name.encode(), None, None, None)):
        return name
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(text))
