"""A process's native libraries: which holds an address, and where PyTorch keeps its variables."""

import os
import re
from bisect import bisect
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

from mlprobe.agents.kernel import elf
from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter

_MAPPING = re.compile(rb"^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*\.so\b.*)$", re.M)
# A large process's list takes milliseconds to read.
_RELIST_US = 3_000_000
_VERSION = re.compile(r"""^__version__ = ['"]([\w.+]{1,40})['"]""", re.M)

_THREAD_LOCALS = {
    "libc10.so": {
        "autograd_state": r"_ZN3c1012_GLOBAL__N_118autograd_state_tlsE",
        "dispatch_keys": r"_ZN3c104impl26raw_local_dispatch_key_setE",
    },
    "libtorch_cpu.so": {
        # Older compilers leave the variable's name out of the symbol, so that several match.
        "node": r"_ZZNK5torch8autograd(L27tls_current_evaluating_nodeM)?UlvE\d?_clEvE3var"
        r"|_ZN5torch8autograd.*27tls_current_evaluating_nodeE",
        "sequence": r"_ZN2at15sequence_number12_GLOBAL__N_112sequence_nr_E",
        "autocast_nesting": r"_ZN2at8autocast12_GLOBAL__N_17nestingE",
        "autocast_dtypes": r"_ZN2at8autocast12_GLOBAL__N_114autocast_dtypeE",
    },
}
_GLOBALS = {
    "detect_anomaly": "_ZN5torch8autograd11AnomalyMode8_enabledE",
    "num_threads": "_ZN2at12_GLOBAL__N_111num_threadsE",
    "num_interop_threads": "_ZN2at12_GLOBAL__N_119num_interop_threadsE",
}
_MOST_THREADS = 1024
_NO_BLOCK = (0, (1 << 64) - 1)


class Libraries:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._mappings: list[tuple[int, int, str]] = []
        self.bases: dict[str, tuple[int, str]] = {}  # by file name: its address and its path
        self._listed_us = -_RELIST_US

    def relist(self, t_us: int) -> None:
        self._listed_us, self._mappings = t_us, []
        maps = Path(f"/proc/{self._pid}/maps").read_bytes()
        for start, end, offset, name in _MAPPING.findall(maps):
            path = os.fsdecode(name)
            self._mappings.append((int(start, 16), int(end, 16), path))
            if not int(offset, 16):
                self.bases.setdefault(os.path.basename(path), (int(start, 16), path))

    def holder(self, address: int, t_us: int) -> str | None:
        """The library's path, or empty if none holds the address. `None` if that is not known."""
        if not (path := self._listed_holder(address)):
            if t_us - self._listed_us < _RELIST_US:
                return None
            self.relist(t_us)
            path = self._listed_holder(address)
        return path

    def reachable(self, path: str) -> str:
        """The kernel names a file from the process's root, or under a plain chroot from ours."""
        inside = f"/proc/{self._pid}/root{path}"
        return inside if os.path.isfile(inside) else path

    def lasting(self, path: str) -> str:
        """A way to the file that outlasts the process, if we see the same file there."""
        inside = self.reachable(path)
        return path if os.path.isfile(path) and os.path.samefile(path, inside) else inside

    def torch_version(self) -> str | None:
        if "libtorch_python.so" not in self.bases:
            return None
        package = Path(self.bases["libtorch_python.so"][1]).parent.parent
        try:
            found = _VERSION.search(Path(self.reachable(f"{package}/version.py")).read_text())
        except (OSError, ValueError):
            return None
        return found[1] if found else None

    def _listed_holder(self, address: int) -> str:
        place = bisect(self._mappings, (address + 1,)) - 1
        return self._mappings[place][2] if place >= 0 and address < self._mappings[place][1] else ""


class Symbols(NamedTuple):
    """Of one build of a library. The places are distances from its first byte in memory."""

    module_number_at: int | None
    thread_locals: dict[str, list[elf.Variable]]
    variables: dict[str, int]


def find_symbols(path: str) -> Generator[None, None, Symbols]:
    """The tables are large, so this yields as it reads."""
    name = os.path.basename(path)
    listed, others = yield from elf.small_variables(path)
    thread_locals = {
        role: [variable for variable in listed if re.fullmatch(pattern, variable.name)]
        for role, pattern in _THREAD_LOCALS[name].items()
    }
    number_at = (yield from elf.module_number_at(path)) if os.uname().machine == "x86_64" else None
    places = {variable.name: variable.offset for variable in others}
    variables = {role: places[symbol] for role, symbol in _GLOBALS.items() if symbol in places}
    return Symbols(number_at, thread_locals, variables)


class Variables:
    """PyTorch's private variables in one process. It has none until `add` is called."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self.addresses: dict[str, int] = {}
        # By role: the library's number among a thread's blocks, and the variables that may be it.
        self.thread_locals: dict[str, tuple[int, list[elf.Variable]]] = {}
        self._threads: dict[bytes, dict[str, list[int]]] = {}

    def add(self, base: int, symbols: Symbols) -> None:
        self._threads.clear()
        self.addresses |= {role: base + place for role, place in symbols.variables.items()}
        if symbols.module_number_at is not None:
            number = self._interpreter.word(base + symbols.module_number_at)
            for role, variables in symbols.thread_locals.items():
                if variables and number:
                    self.thread_locals[role] = (number, variables)

    def settings(self) -> dict[str, bool | int | None]:
        """A count of threads is `None` until the job sets it."""
        found: dict[str, bool | int | None] = {}
        for name, address in self.addresses.items():
            if name == "detect_anomaly":
                found[name] = self._interpreter.read(address, 1) == b"\1"
            else:
                count = int.from_bytes(self._interpreter.read(address, 4), "little", signed=True)
                found[name] = count if count > 0 else None
        return found

    def of_thread(self, state: int) -> dict[str, list[int]]:
        """By role, the addresses that a thread's variable may have. Only those that it has yet."""
        if not self.thread_locals:
            return {}
        interpreter = self._interpreter
        # Python keeps glibc's control block of the thread, and then the kernel's id for it.
        ids = interpreter.read(state + interpreter.layout.thread_id - 8, 16)
        if places := self._threads.get(ids):
            return places
        # The block's second word leads to the thread's memory for each library that it has used.
        table = interpreter.word(int.from_bytes(ids[:8], "little") + 8)
        count, places = interpreter.word(table - 16), {}
        for role, (number, variables) in self.thread_locals.items():
            if (
                number <= count
                and (block := interpreter.word(table + 16 * number)) not in _NO_BLOCK
            ):
                places[role] = [block + variable.offset for variable in variables]
        if len(places) == len(self.thread_locals):
            if len(self._threads) >= _MOST_THREADS:
                self._threads.clear()
            self._threads[ids] = places
        return places
