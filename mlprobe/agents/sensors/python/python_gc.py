"""When Python is collecting garbage, read from the interpreter's own flag.

A callback in the job could time collections, but Python swallows an exception that is raised in
one, and with it any Ctrl-C that arrives during a collection. Reading memory touches nothing.
"""

import contextlib
import os
import re
import struct
from pathlib import Path

from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter, UnknownLayout
from mlprobe.agents.sensors.python.python_stacks import runs_python
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.recording.writer import Writer

# Where we do not know the interpreter's layout, the flag is searched for.
# In CPython 3.8 to 3.13 the collector's state holds three generations of 24 bytes, then a pointer
# back to the first, a fourth generation, three sets of statistics, and the flag.
_POINTER_OFFSET = 72
_FLAG_OFFSET = 176
_GENERATIONS = struct.Struct("=" + "QQi4x" * 3 + "8xQQi4x")  # two links and a threshold each
# Python 3.9 and 3.10 keep that state among the first things on the heap. Others keep it static.
_STATIC = re.compile(
    r"^(\w+)-(\w+) rw-p .*/(?:lib)?python[^/\n]*\n(?:\2-(\w+) rw-p 0+ 00:00 0 *$)?", re.M
)
_HEAP = re.compile(r"^(\w+)-(\w+) rw-p .*\[heap\]()$", re.M)
_MOST_BYTES = 2 << 20
# Searching takes tens of milliseconds, so it is for processes that are seen to be at work.
_BUSY_CORES = 0.1
_MIN_AGE_US = 500_000
_MOST_PROCESSES = 48
_UNSEEN = (
    "The collector's flag could not be read, so collections count under the code that set them off."
    " Reading it needs ptrace, and a standard build of Python 3.8 to 3.15."
)


class PythonGc(Sensor):
    name = "python_gc"

    def __init__(self, writer: Writer, tree: Tree) -> None:
        super().__init__(writer)
        self._tree = tree
        self._tried: dict[Process, int] = {}
        self._flags: dict[Process, tuple[int, int]] = {}

    def tick(self, t_us: int) -> None:
        for process, (memory, address) in list(self._flags.items()):
            try:
                flag = os.pread(memory, 4, address)
            except OSError:
                flag = b""
            if flag == b"\1\0\0\0":
                self.writer.add("gc_samples", t_us, process.serial)
            elif not flag:  # it has ended, or called exec
                os.close(self._flags.pop(process)[0])

    def survey(self, t_us: int) -> None:
        self._tried = {process: when for process, when in self._tried.items() if process.alive}
        for process in self._tree.processes.values():
            settled = t_us - process.image_us >= _MIN_AGE_US and process.cores_used >= _BUSY_CORES
            fresh = self._tried.get(process) != process.image_us and process not in self._flags
            if settled and fresh and runs_python(process) and len(self._flags) < _MOST_PROCESSES:
                self._tried[process] = process.image_us
                self._attach(process)
                return  # one a second keeps to the budget

    def _attach(self, process: Process) -> None:
        memory = address = None
        with contextlib.suppress(OSError):
            memory = os.open(f"/proc/{process.pid}/mem", os.O_RDONLY)
            address = _known_flag(process.pid) or _search(process.pid, memory)
        if memory is not None and address:
            self._flags[process] = (memory, address)
            self.delivered()
            return
        if memory is not None:
            os.close(memory)
        if os.path.exists(f"/proc/{process.pid}"):
            self.report("partial" if self._flags else "off", _UNSEEN)


def _known_flag(pid: int) -> int | None:
    with contextlib.suppress(UnknownLayout, *TORN), contextlib.closing(Interpreter(pid)) as python:
        return python.main() and python.main() + python.layout.collecting
    return None


def _search(pid: int, memory: int) -> int | None:
    maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    for first, last, last_of_bss in (*_STATIC.findall(maps), *_HEAP.findall(maps)):
        start, end = int(first, 16), int(last_of_bss or last, 16)
        if address := find_flag(os.pread(memory, min(end - start, _MOST_BYTES), start), start):
            return address
    return None


def find_flag(content: bytes, base: int) -> int | None:
    """The flag's address, found by the pointer that points 72 bytes before itself."""
    target = base - _POINTER_OFFSET
    for word in memoryview(content)[: len(content) // 8 * 8].cast("Q"):
        if word == target and 0 <= (offset := target - base) <= len(content) - _FLAG_OFFSET - 4:
            fields = _GENERATIONS.unpack_from(content, offset)
            linked = all(link > 4096 for link in (*fields[0::3], *fields[1::3]))
            _, middle, oldest, permanent = fields[2::3]
            if linked and 0 < middle <= 1_000_000 and 0 <= oldest <= 1_000_000 and permanent == 0:
                return target + _FLAG_OFFSET
        target += 8
    return None
