"""The reader of loops, against programs that say where they stand."""

import contextlib
import json
import random
import subprocess
import time
from pathlib import Path

import pytest

from mlprobe.agents.sensors.python.cpython import opcodes
from mlprobe.agents.sensors.python.cpython.bytecode import find_loops
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.python.cpython.loops import LoopReader
from tests.agents.stacks.pythons import READABLE
from tests.harness import wait_until

on_each_python = pytest.mark.parametrize("python", READABLE.values(), ids=READABLE)
PROGRAM = Path(__file__).with_name("loops.py")
CACHES = """
import dis, json, opcode, sys
sizes = opcode._inline_cache_entries
def size(name):
    return sizes[opcode.opmap[name]] if isinstance(sizes, list) else sizes.get(name, 0)
known = {n: size(dis.deoptmap.get(name, name)) for name, n in dis._all_opmap.items() if n < 256}
print(json.dumps([sys.version_info[:2], known]))
"""


@contextlib.contextmanager
def watching(*command):
    """Yields the process, and a function that looks at it once it has printed a line."""
    frames, made = [], []

    def number(frame):
        frames.append(frame)
        return len(frames) - 1

    def look():
        if not made:
            made.append(interpreter := Interpreter(process.pid))
            made.append(LoopReader(interpreter, number))
        [(_, state)] = made[0].threads()
        loops = made[1].look(state, time.monotonic_ns() // 1000)
        return [(site, frames[site.frames[-1]], progress) for site, progress in loops]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as process:
        try:
            yield process, look
        finally:
            process.kill()
            for interpreter in made[:1]:
                interpreter.close()


@on_each_python
def test_each_shape_of_loop_gives_its_position_or_says_that_it_has_none(python):
    source, stops = PROGRAM.read_text().splitlines(), 0
    with watching(python, PROGRAM) as (process, look):
        for line in process.stdout:
            function, expected = json.loads(line)
            loops = look()
            assert [[site.names, *progress] for site, _, progress in loops] == expected, function
            for site, frame, _ in loops:
                assert source[frame.line - 1].split()[0] in ("for", "while")
                assert frame.function == function and site.last_line > frame.line
            process.stdin.write("\n")
            stops += 1
    assert stops == 17


@on_each_python
def test_a_running_loop_is_never_read_out_of_its_range(python):
    program = "print(flush=True)\nwhile True:\n for step in range(300):\n  float(step)"
    with watching(python, "-c", program) as (process, look):
        process.stdout.readline()
        positions = set()

        def has_many():
            for _ in range(200):
                with contextlib.suppress(*TORN):
                    positions.update(progress for *_, progress in look()[1:])
            return len(positions) > 5

        wait_until(has_many)
    # Between two runs, the slot may hold the range itself, or an iterator that has been freed.
    assert all(position <= 300 for position, length in positions if length == 300)
    assert sum(length == 300 for _, length in positions) >= len(positions) / 2


@on_each_python
def test_the_table_of_cache_entries_is_that_of_the_release(python):
    version, known = json.loads(subprocess.check_output([python, "-c", CACHES]))
    caches = opcodes.OPCODES[tuple(version)][1]
    assert {number: int(caches[int(number)], 16) for number in known} == known


@pytest.mark.parametrize("version", opcodes.OPCODES)
def test_any_bytes_can_be_searched_for_loops(version):
    rng = random.Random(0)
    plain = [n for n, kind in enumerate(opcodes.OPCODES[version][0]) if kind != opcodes.HIDDEN]
    for _ in range(100):
        code = bytes(
            b for _ in range(rng.randrange(80)) for b in (rng.choice(plain), rng.randrange(9))
        )
        for loop in find_loops(version, code, rng.randbytes(rng.randrange(12)), bool):
            assert loop.slot is None or loop.slot >= 0
