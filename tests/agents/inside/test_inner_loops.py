"""The turns of loops at any depth, and whether those turns depend on one another."""

import ast
import subprocess

import pytest

from mlprobe.agents.sensors.python.cpython.frames import FrameReader
from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter
from mlprobe.agents.sensors.python.cpython.loops import LoopReader
from mlprobe.agents.sensors.python.recurrence import is_recurrence
from tests.agents.stacks.pythons import READABLE
from tests.harness import wait_until

PROGRAM = """
import os
def forward(rows):
    for row in range(1000, 1030):
        for first, second in zip(rows, rows):
            if row == 1004 and first == 2:
                os.write(1, b"there\\n")
                os.read(0, 1)
for number, _ in enumerate({1: 1, 2: 2, 3: 3}):
    if number == 2:
        forward(list(range(12)))
"""


@pytest.mark.parametrize("python", READABLE.values(), ids=READABLE)
def test_the_turns_that_are_read_are_never_more_than_a_loop_makes(python):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-c", PROGRAM], **pipes) as process:
        process.stdout.readline()
        interpreter = Interpreter(process.pid)
        frames = FrameReader(interpreter, lambda frame: frame.line)
        loops = LoopReader(interpreter, lambda frame: frame.line)
        [(thread, state)] = interpreter.threads()
        wait_until(lambda: frames.stack(state, thread, 0) == [11, 8])
        turns = {
            (loop.first_frame, loop.last_line): loops.least_turns(copy, loop, 0)
            for copy in frames.copies
            for loop in loops.around(copy)
        }
        interpreter.close()
        process.kill()
    assert turns == {(9, 11): 3, (4, 8): 26, (5, 8): 10}


@pytest.mark.parametrize(
    ("body", "recurs"),
    [
        ("h = cell(x, h)", True),
        ("out, (h, c) = lstm(x, (h, c))", True),
        ("gate = f(x, self.h); self.h = g(gate)", True),
        ("h[0] = cell(x, h[0])", True),
        ("h = h + f(x, h)", True),
        ("h += f(x, h)", True),
        ("self.advance(x)", True),
        ("outputs.append(self.advance())", True),
        ("sums.index_add_(0, x, y)", False),
        ("outputs.append(f(h)); h = g(x)", True),
        ("y = f(x); y = g(y); outputs.append(y)", False),
        ("x = f(x)", False),
        ("total += f(x)", False),
        ("total = total + f(x)", False),
        ("joined = cat([joined, f(x)], 1)", False),
        ("scores[x, n:] = 0", False),
        ("for y in x: y = f(y)", False),
    ],
)
def test_a_recurrence_is_told_from_turns_that_stand_alone(body, recurs):
    assert is_recurrence(ast.parse(f"for x in xs:\n    {body}").body[0]) is recurs
