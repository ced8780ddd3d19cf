"""The sensor. The direct reader asks it about each stack, and it writes what it is told once."""

import contextlib
import functools
import json
import os
import time
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

from mlprobe.agents.kernel import elf
from mlprobe.agents.sensors.python.cpython.frames import FrameCopy
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.python.cpython.values import Scalar
from mlprobe.agents.sensors.python.inner_loops import InnerLoops
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.stack_table import Stack, StackTable
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.agents.sensors.torch.libraries import Symbols, find_symbols
from mlprobe.agents.sensors.torch.native import NativeSymbols
from mlprobe.agents.sensors.torch.reader import Inside, InsideReader
from mlprobe.agents.sensors.torch.settings import Found
from mlprobe.errors import cause_of
from mlprobe.recording.writer import Writer

_TORCH, _NUMPY = "torch_cpu", "umath"
# An operator keeps this many sets of shapes under one stack. Later ones are left out.
_MOST_SHAPES = 8
# Past the first of these counts no new shapes are kept, and past the second nothing new at all.
_MOST_STACKS_WITH_SHAPES, _MOST_STACKS = 20_000, 40_000
# The CPU that a tick may spend on PyTorch's symbols.
_SEARCH_S = 0.02
# So many objects that fit no layout, and none that does, are not just torn reads.
_ENOUGH_MISFITS = 10
# A process is missed if it has used this much CPU, and its backward pass after so many samples.
_NOTABLE_CPU_US, _ENOUGH_BACKWARD = 3_000_000, 50
# Totals are written after this part of the process's age, but at least this often.
_TOTALS_AGE_PART, _LONGEST_TOTALS_US = 0.05, 30_000_000
_US_PER_CLOCK_TICK = 1_000_000 // os.sysconf("SC_CLK_TCK")
_CPU_FEATURES = {
    "flags": (
        "avx2",
        "avx512f",
        "avx512_vnni",
        "avx512_bf16",
        "avx512_fp16",
        "amx_bf16",
        "amx_fp16",
    ),
    "Features": ("asimdhp", "bf16", "sve"),
}


@dataclass
class _Target:
    reader: InsideReader
    loops: InnerLoops
    search: Generator[None, None, None] | None = None
    has_searched: bool = False
    version: str | None = None
    totals_us: int = 0
    numbers: dict[int, int] = field(default_factory=dict)  # of its owners, by address
    written: dict[tuple[int, str], Found] = field(default_factory=dict)


class InsideStep(Sensor):
    name = "inside"

    def __init__(self, writer: Writer, tree: Tree, table: StackTable) -> None:
        super().__init__(writer)
        self._tree, self._table = tree, table
        self.native = NativeSymbols(writer)
        self._is_on = False
        self._targets: dict[Process, _Target] = {}
        self._symbols: dict[str, Symbols] = {}  # by build id
        self._numbers: dict[Inside, int] = {}
        self._stacks: dict[tuple[int, Inside], Stack] = {}
        self._shapes: Counter[tuple[int, Inside]] = Counter()
        self._were_read: set[int] = set()
        self._unread: set[int] = set()
        self._gaps: dict[str, None] = {}

    def start(self) -> None:
        self._is_on = True

    def wants(self, process: Process) -> bool:
        return self._is_on and (_TORCH in process.libraries or _NUMPY in process.libraries)

    def read(
        self,
        process: Process,
        interpreter: Interpreter,
        state: int,
        copies: list[FrameCopy],
        t_us: int,
    ) -> Inside | None:
        if not self.wants(process):
            return None
        if not (target := self._targets.get(process)):
            loops = InnerLoops(process, interpreter, self._table, self.writer)
            target = self._targets[process] = _Target(InsideReader(process.pid, interpreter), loops)
            self._were_read.add(process.serial)
        try:
            return target.reader.read(state, copies, t_us)
        except Exception as error:
            self._switch_off(error)
            return None

    def count_turns(
        self, process: Process, stack: Stack, copies: list[FrameCopy], t_us: int
    ) -> None:
        """Call once the frames that were given to `read` have their stack."""
        if self._is_on and (target := self._targets.get(process)):
            try:
                target.loops.look(stack, copies, t_us)
            except Exception as error:
                self._switch_off(error)

    def _switch_off(self, error: Exception) -> None:
        """This runs within the stack sensor, which must carry on."""
        self.fell_short(f"It was switched off: {cause_of(error)}.")
        self._is_on = False

    def reader_of(self, process: Process) -> InsideReader | None:
        target = self._targets.get(process)
        return target.reader if target and self._is_on else None

    def stack_with(self, stack: Stack, inside: Inside) -> Stack:
        """The stack that has these frames and this inside."""
        if known := self._stacks.get((stack.serial, inside)):
            return known
        if inside.shapes or inside.input_dtype:
            plain = inside._replace(shapes=(), options=(), input_shape=(), input_dtype="")
            has_room = len(self._stacks) < _MOST_STACKS_WITH_SHAPES
            if not has_room or self._shapes[stack.serial, plain] >= _MOST_SHAPES:
                return self.stack_with(stack, plain)
            self._shapes[stack.serial, plain] += 1
        if len(self._stacks) >= _MOST_STACKS:
            self._gaps[f"Only the first {_MOST_STACKS:,} places have modules and operators."] = None
            return stack
        if inside not in self._numbers:
            self._numbers[inside] = len(self._numbers)
            self.writer.add("insides", self._numbers[inside], *inside)
        copy = self._stacks[stack.serial, inside] = self._table.copy(stack)
        self.writer.add("stack_insides", copy.serial, self._numbers[inside])
        self.delivered()
        return copy

    def sample_native(self, process: Process, tid: int, inside: Inside) -> None:
        """Call as soon as the inside has its stack."""
        if inside.operator and (number := self._numbers.get(inside)) is not None:
            self.native.sample(process, tid, self._targets[process].reader.libraries, number)

    def forget(self, process: Process) -> None:
        """Call before the process's interpreter is closed."""
        self.native.forget(process)
        if target := self._targets.pop(process, None):
            self._write_settings(self.writer.now_us(), process, target)
            self._write_batches(process, target)
            self._note_gaps(target)

    def tick(self, t_us: int) -> None:
        for process, target in self._targets.items():
            if not target.has_searched and _TORCH in process.libraries:
                target.search = target.search or self._search(target, t_us)
                until_s = time.thread_time() + _SEARCH_S
                for _ in target.search:
                    if time.thread_time() > until_s:
                        return  # the others then find the symbols known
                target.has_searched = True

    def survey(self, t_us: int) -> None:
        for process, target in self._targets.items():
            self._write_batches(process, target)
            self._write_contents(t_us, target.reader)
            gap_us = min((t_us - process.image_us) * _TOTALS_AGE_PART, _LONGEST_TOTALS_US)
            if t_us - target.totals_us >= gap_us:
                target.totals_us = t_us
                self._write_settings(t_us, process, target)
                self._write_faults(t_us, process)
        for process in self._tree.processes.values():
            is_unread = _TORCH in process.libraries and process.serial not in self._were_read
            if is_unread and process.stat.cpu_us > _NOTABLE_CPU_US:
                self._unread.add(process.serial)

    def shortfall(self) -> str | None:
        if self._unread - self._were_read:
            self._gaps[
                "A process that uses PyTorch has no modules or operators. They need the"
                " python_stacks sensor, and a standard build of Python 3.11 to 3.15."
            ] = None
        return " ".join(self._gaps) or None

    def _search(self, target: _Target, t_us: int) -> Generator[None, None, None]:
        libraries = target.reader.libraries
        with contextlib.suppress(KeyError, *TORN):
            libraries.relist(t_us)
            for name in ("libc10.so", "libtorch_cpu.so"):
                base, path = libraries.bases[name]
                path = libraries.reachable(path)
                build = elf.build_id(path) or path
                if build not in self._symbols:
                    self._symbols[build] = yield from find_symbols(path)
                target.reader.variables.add(base, self._symbols[build])

    def _write_settings(self, t_us: int, process: Process, target: _Target) -> None:
        reader = target.reader
        owners = [(0, Found("cpu", "", "", 0, _cpu_features()))]
        if reader.uses_torch:
            owners.append((0, Found("torch", "", "", 0, self._torch_settings(target))))
        if elements := reader.padding.elements:
            shares: dict[str, Scalar] = {
                "padding_share": round(reader.padding.padded / elements, 3),
                "beyond_longest_share": round(reader.padding.beyond_longest / elements, 3),
            }
            owners.append((0, Found("attention_mask", "", "", 0, shares)))
        if reader.labels:
            ignored: dict[str, Scalar] = {"ignored_share": round(reader.ignored / reader.labels, 3)}
            owners.append((0, Found("labels", "", "", 0, ignored)))
        for address, found in reader.settings.found.items():
            owners.append((target.numbers.setdefault(address, len(target.numbers) + 1), found))
        for number, found in owners:
            before = target.written.get((number, found.owner))
            if found == before:
                continue
            target.written[number, found.owner] = found
            same = before.settings if before and before[:-1] == found[:-1] else {}
            for name, value in found.settings.items():
                if name not in same or same[name] != value:
                    self.writer.add(
                        "settings",
                        *(t_us, process.serial, number, found.owner, found.variable),
                        *(name, json.dumps(value), found.file, found.line),
                    )

    def _write_batches(self, process: Process, target: _Target) -> None:
        for t_us, size in target.reader.batches.seen:
            self.writer.add("batches", t_us, process.serial, size)
        target.reader.batches.seen.clear()

    def _write_contents(self, t_us: int, reader: InsideReader) -> None:
        for row in reader.zeros.seen:
            self.writer.add("zeros", *row)
        reader.zeros.seen.clear()
        for module, is_still in reader.still_weights.news(t_us):
            self.writer.add("still_weights", module.model, module.name, int(is_still))

    def _torch_settings(self, target: _Target) -> dict[str, Scalar]:
        reader = target.reader
        settings: dict[str, Scalar] = {"compile": reader.compiles or reader.modules.compiled}
        if reader.channels_last is not None:
            settings["channels_last"] = reader.channels_last
        if version := target.version or reader.libraries.torch_version():
            settings["version"] = target.version = version
        with contextlib.suppress(*TORN):
            settings |= reader.variables.settings()
        return settings

    def _write_faults(self, t_us: int, process: Process) -> None:
        with contextlib.suppress(OSError, IndexError):
            fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b") ")[2].split()
            faults = (int(fields[7]), int(fields[9]))
            times_us = (int(ticks) * _US_PER_CLOCK_TICK for ticks in fields[11:13])
            self.writer.add("page_faults", t_us, process.serial, *faults, *times_us)

    def _note_gaps(self, target: _Target) -> None:
        reader, gaps = target.reader, []
        torch = f"PyTorch {target.version}" if target.version else "This PyTorch"
        if not reader.tensors.layout and reader.tensors.misfits >= _ENOUGH_MISFITS:
            gaps.append(f"{torch} lays out its tensors in an unknown way, so there are no shapes.")
        if not reader.graph.layout and reader.graph.misfits >= _ENOUGH_MISFITS:
            gaps.append(
                f"{torch} lays out its graph in an unknown way, so backward operators have no"
                " modules or shapes."
            )
        if reader.uses_torch and target.has_searched:
            if "node" not in reader.variables.thread_locals:
                gaps.append(
                    f"{torch} has no symbols for its threads' state, or this is not x86-64. So"
                    " there are no backward operators, grad mode or autocast."
                )
            elif not reader.modes.knows_grad and reader.modes.misfits >= _ENOUGH_MISFITS:
                gaps.append(f"{torch} keeps its grad mode in an unknown way, so that is not read.")
            elif reader.backward_samples >= _ENOUGH_BACKWARD and not reader.named_backward_samples:
                gaps.append(
                    "No backward operator ran on a Python thread, so none is named. With a GPU"
                    " they run on threads of PyTorch's own."
                )
        self._gaps |= dict.fromkeys(gaps)


@functools.cache
def _cpu_features() -> dict[str, Scalar]:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            name, _, listed = line.partition(":")
            if features := _CPU_FEATURES.get(name.strip()):
                return {feature: feature in listed.split() for feature in features}
    return {}
