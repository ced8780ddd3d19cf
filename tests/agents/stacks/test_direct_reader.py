import contextlib
import json
import random
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import pytest

from mlprobe.agents.kernel import elf
from mlprobe.agents.sensors.python.cpython.code import line_at
from mlprobe.agents.sensors.python.cpython.frames import FrameReader
from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter, UnknownLayout
from mlprobe.agents.sensors.stack_table import DEEPEST, GAP
from tests.agents.stacks.pythons import OTHERS, READABLE, UNREADABLE
from tests.harness import wait_until

on_each_python = pytest.mark.parametrize("python", READABLE.values(), ids=READABLE)


class Subject:
    def __init__(self, process):
        self.process = process
        self.first_line = process.stdout.readline()
        self.interpreter = Interpreter(process.pid)
        self._frames = []
        self._reader = FrameReader(self.interpreter, self._number)

    def _number(self, frame):
        self._frames.append(frame)
        return len(self._frames) - 1

    def stack(self, tid=None):
        tid = tid or self.process.pid
        state = dict(self.interpreter.threads())[tid]
        numbers = self._reader.stack(state, tid, time.monotonic_ns() // 1000)
        return [self._frames[number] for number in numbers]


@contextlib.contextmanager
def running(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as process:
        try:
            subject = Subject(process)
            with contextlib.closing(subject.interpreter):
                yield subject
        finally:
            process.kill()


@on_each_python
def test_stacks_are_those_that_python_itself_sees(python):
    with running(python, Path(__file__).with_name("parked.py")) as subject:
        for name, (tid, truth) in json.loads(subject.first_line).items():
            for _ in range(2):  # the second time, from what was remembered
                found = [list(frame) for frame in subject.stack(tid)]
                if name == "very deep":
                    half = DEEPEST // 2
                    assert found[:half] + found[-half:] == truth[:half] + truth[-half:]
                    assert list(GAP) in found
                elif name == "finalizer":  # Python leaves out the frame that is being cleared
                    assert [frame for frame in found if frame[0] != "drops"] == truth
                else:
                    assert found == truth, name


CHURN = """
def a(n): return b(n - 1) if n else 0
def b(n): return sum(g(n)) + (a(n - 1) if n else 0)
def g(n):
    for i in range(3): yield c(i)
def c(i):
    try: return d(i)
    except ValueError: return 0
def d(i):
    if i: raise ValueError
    return 0
print(flush=True)
while True: a(8)
"""
CALLS = {"<module>": "a", "a": "b", "b": "ag", "g": "c", "c": "d", "d": ""}


@on_each_python
def test_a_stack_that_changes_every_microsecond_keeps_its_root_and_makes_sense(python):
    with running(python, "-c", CHURN) as subject:
        stacks = [[frame.function for frame in subject.stack()] for _ in range(3000)]
    assert all(stack[0] == "<module>" for stack in stacks)
    # A generator's frame is read after the rest, so it can be missed. Nothing else can.
    allowed = CALLS | {"b": "agc"}
    odd = [s for s in stacks if any(y not in allowed[x] for x, y in pairwise(s))]
    assert len(odd) < len(stacks) / 10, odd[:5]


@on_each_python
def test_the_instruction_that_raises_is_the_one_that_python_names(python):
    program = "import opcode; print(opcode.opmap['RAISE_VARARGS'], flush=True); input()"
    with running(python, "-c", program) as subject:
        assert list(subject.interpreter.layout.raises) == [int(subject.first_line)]


@on_each_python
def test_code_that_takes_the_place_of_freed_code_gets_its_own_name(python):
    program = """
import sys
print(flush=True)
for turn in range(20):
    exec(compile("print(flush=True) or sys.stdin.readline()", f"turn{turn:02}.py", "exec"))
"""
    with running(python, "-c", program) as subject:
        for turn in range(20):
            subject.process.stdout.readline()
            wait_until(lambda turn=turn: subject.stack()[-1].file == f"turn{turn:02}.py", 5)
            subject.process.stdin.write("\n")


@on_each_python
def test_the_collectors_flag_is_up_only_during_a_collection(python):
    program = """
import gc, sys
def wait(*_): print(flush=True) or sys.stdin.readline()
gc.disable(); wait(); gc.callbacks.append(wait); gc.collect()
"""
    with running(python, "-c", program) as subject:
        flag = subject.interpreter.main() + subject.interpreter.layout.collecting
        assert subject.interpreter.read(flag, 4) == b"\0\0\0\0"
        subject.process.stdin.write("\n")
        subject.process.stdout.readline()
        assert subject.interpreter.read(flag, 4) == b"\1\0\0\0"


@pytest.mark.parametrize("version", ["sh", *sorted(UNREADABLE & OTHERS.keys())])
def test_other_programs_and_layouts_are_left_to_py_spy(version):
    command = (
        [OTHERS[version], "-c", "input('\\n')"]
        if version in OTHERS
        else ["sh", "-c", "echo; read x"]
    )
    with pytest.raises(UnknownLayout), running(*command):
        pass


@pytest.mark.parametrize("module", [json.decoder, subprocess, contextlib])
def test_line_tables_decode_as_python_decodes_them(module):
    pending = [compile(Path(module.__file__).read_text(), "", "exec")]
    while pending:
        code = pending.pop()
        pending += [value for value in code.co_consts if isinstance(value, type(code))]
        for start, _, line in list(code.co_lines())[:60]:
            assert line in (None, line_at(code.co_linetable, code.co_firstlineno, start // 2))


def test_a_damaged_program_gives_symbols_or_none_and_never_an_error(tmp_path):
    whole, chance = Path("/bin/sh").read_bytes(), random.Random(0)
    for _ in range(200):
        damaged = bytearray(whole[: chance.choice([len(whole), chance.randrange(len(whole))])])
        for _ in range(4):
            damaged[chance.choice([1, -1]) * chance.randrange(min(len(damaged), 128))] ^= 0xFF
        (tmp_path / "program").write_bytes(damaged)
        assert set(elf.exported(str(tmp_path / "program"), ["environ"])) <= {"environ"}
