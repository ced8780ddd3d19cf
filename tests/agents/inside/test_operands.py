"""Operands' places, against what each release's own compiler says of the standard library."""

import json
import subprocess

import pytest

from mlprobe.agents.sensors.python.cpython import effects
from mlprobe.agents.sensors.python.cpython.operands import find_operands
from tests.agents.stacks.pythons import READABLE

# For each function: its code, its handlers, and how deep the stack is after each call, by `dis`.
DEPTHS = """
import argparse, dis, inspect, json, pdb, subprocess, sys, tarfile

def codes(code):
    if not code.co_flags & (0x20 | 0x80 | 0x200):
        yield code
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from codes(constant)

def after_calls(code):
    listed = list(dis.get_instructions(code))
    following = {one.offset: other.offset for one, other in zip(listed, listed[1:])}
    left, found = {one.offset: one for one in listed}, {}
    handlers = dis._parse_exception_table(code)
    pending = [(0, 0), *((h.target, h.depth + 1 + h.lasti) for h in handlers)]
    while pending:
        at, depth = pending.pop()
        if not (one := left.pop(at, None)):
            continue
        if one.opcode in dis.hasjrel:
            pending.append((one.argval, depth + dis.stack_effect(one.opcode, one.arg, jump=True)))
        if not one.opname.startswith(("RETURN", "RAISE", "RERAISE", "JUMP_FORWARD", "JUMP_BACK")):
            depth += dis.stack_effect(one.opcode, one.arg, jump=False)
            pending.append((following[at], depth))
        if one.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX", "BINARY_OP"):
            found[at // 2] = depth
    return found

rows = [
    (code.co_code.hex(), code.co_exceptiontable.hex(), code.co_stacksize, after_calls(code))
    for module in (argparse, pdb, subprocess, tarfile)
    for code in codes(compile(inspect.getsource(module), "", "exec"))
]
json.dump([sys.version_info[:2], rows], sys.stdout)
"""


@pytest.mark.parametrize("python", READABLE.values(), ids=READABLE)
def test_each_calls_operands_begin_where_its_result_will_be(python):
    version, rows = json.loads(subprocess.check_output([python, "-c", DEPTHS]))
    assert len(rows) > 300
    for code, handlers, stack_size, depths in rows:
        found = find_operands(tuple(version), bytes.fromhex(code), bytes.fromhex(handlers))
        assert {unit: found[int(unit)].first + 1 for unit in depths} == depths
        assert all(0 <= one.first < one.end <= stack_size for one in found.values())
        assert all(one.end - one.first == 2 for one in found.values() if one.role == effects.BINARY)
