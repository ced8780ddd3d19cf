"""Finds the interpreter in a process, and its threads."""

import os
import re
import struct
from pathlib import Path

from mlprobe.agents.kernel import elf
from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.layouts import Layout

_SYMBOLS = ("_PyRuntime", "Py_Version", "PyCode_Type")
_FILE_STARTS = re.compile(r"^(\w+)-\w+ \S+ 0+ (\S+ \d+) +(/.*)$", re.M)
_LIBRARY = re.compile(r"/libpython3[^/]*$")
_LOADER, _LIBC = re.compile(r"/ld-(linux|\d)"), re.compile(r"/libc[.-]")
_MOST_THREADS = 1 << 15
_WORD = struct.Struct("=Q")
# What a read of another process can raise when it follows a pointer that has just gone stale.
TORN = (OSError, OverflowError, ValueError, IndexError, TypeError, struct.error)

_symbols_by_file: dict[tuple[str, str], dict[str, int]] = {}


class UnknownLayout(Exception):
    """This is not a CPython whose memory we can read. Its text names the build, if it is known."""


class StillLoading(UnknownLayout):
    """Its libraries are not mapped yet, as on a cold network disk or under a tight CPU quota."""


class Interpreter:
    """Raises `UnknownLayout`, or `OSError` if the kernel refuses or the process has ended."""

    def __init__(self, pid: int) -> None:
        self.memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            symbols = _locate(pid)
            self.code_type = symbols["PyCode_Type"]
            self._runtime = symbols["_PyRuntime"]
            _, _, minor, major = self.read(symbols["Py_Version"], 4)
            start = self.read(self._runtime, layouts.DESCRIPTION_BYTES)
            if not (layout := layouts.layout_of((major, minor), start)):
                build = "free-threaded" if layouts.is_free_threaded(start) else "this build of"
                raise UnknownLayout(f"{build} Python {major}.{minor}")
        except BaseException:
            self.close()
            raise
        self.layout: Layout = layout
        self.version = (major, minor)
        self._main = 0

    def close(self) -> None:
        os.close(self.memory)

    def read(self, address: int, size: int) -> bytes:
        content = os.pread(self.memory, size, address)
        if len(content) < size:
            raise OSError("the memory is gone")
        return content

    def word(self, address: int) -> int:
        word: int = _WORD.unpack(os.pread(self.memory, 8, address))[0]
        return word

    def is_there(self) -> bool:
        """Not once the process has ended or called exec."""
        try:
            return bool(self.word(self._runtime + self.layout.interpreters + 8))
        except TORN:
            return False

    def main(self) -> int:
        """The main interpreter's address, which is 0 until it has started."""
        self._main = self._main or self.word(self._runtime + self.layout.interpreters + 8)
        return self._main

    def generation(self) -> bytes:
        """This changes whenever a thread enters Python: it holds the count of those that have."""
        main = self.main()
        return self.read(main + self.layout.threads - 8, 16) if main else b""

    def threads(self) -> list[tuple[int, int]]:
        """Each thread's id, as the process knows it, and its state's address. Newest first."""
        found: list[tuple[int, int]] = []
        main, layout = self.main(), self.layout
        state = self.word(main + layout.threads) if main else 0
        while state and len(found) < _MOST_THREADS:
            words = memoryview(self.read(state, layout.thread_id + 8)).cast("Q")
            if words[layouts.THREAD_INTERPRETER // 8] != main:
                raise ValueError("the list of threads changed")
            found.append((words[-1], state))
            state = words[layouts.THREAD_NEXT // 8]
        return found


def _locate(pid: int) -> dict[str, int]:
    """The interpreter is linked into the program, or is a library that the program has loaded."""
    program = os.readlink(f"/proc/{pid}/exe")
    maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
    found: dict[str, int] = {}
    seen = set()
    for start, inode, file in _FILE_STARTS.findall(maps):
        if file in seen or not (file == program or _LIBRARY.search(file)):
            continue
        seen.add(file)
        if (inode, file) not in _symbols_by_file:
            _symbols_by_file[inode, file] = _exported(pid, file, file == program)
        addresses = {
            name: int(start, 16) + at for name, at in _symbols_by_file[inode, file].items()
        }
        # Where both define a symbol, the program's copy is the one in use.
        found = found | addresses if file == program else addresses | found
    if len(found) < len(_SYMBOLS):
        raise StillLoading if _LOADER.search(maps) and not _LIBC.search(maps) else UnknownLayout
    return found


def _exported(pid: int, file: str, is_program: bool) -> dict[str, int]:
    if is_program:
        return elf.exported(f"/proc/{pid}/exe", _SYMBOLS)
    # The kernel names a file from the process's root in another mount namespace, and from our
    # root under a plain chroot.
    for path in (f"/proc/{pid}/root{file}", file):
        if os.path.isfile(path):
            return elf.exported(path, _SYMBOLS)
    return {}
