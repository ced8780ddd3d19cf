"""Finds where each call and operator of a code object has its operands on the value stack."""

from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import effects
from mlprobe.agents.sensors.python.cpython.bytecode import Instruction, decode, exception_handlers
from mlprobe.agents.sensors.python.cpython.opcodes import OPCODES


class Operands(NamedTuple):
    role: str  # one of those in `effects`
    argument: int
    first: int  # the slots of the value stack that hold them
    end: int


def find_operands(
    version: tuple[int, int], code: bytes, exception_table: bytes
) -> dict[int, Operands]:
    """By the code unit at which a frame stands while it runs the instruction. Not for generators.

    A frame that is running does not say how deep its value stack is, so this follows the code.
    """
    changes, forms, roles = effects.EFFECTS[version]
    caches = OPCODES[version][1]
    instructions = {instruction.at: instruction for instruction in decode(version, code)}
    # A handler begins with the exception on the stack, and for some the place that raised it.
    pending = [
        (to, depth + 1 + lasti) for _, to, depth, lasti in exception_handlers(exception_table)
    ]
    pending.append((0, 0))
    found = {}
    while pending:
        at, depth = pending.pop()
        while instruction := instructions.pop(at, None):
            _, at, _, argument, opcode = instruction
            role, before = roles[opcode], depth
            if role in (effects.END, effects.HIDDEN):
                break
            depth += int(changes[opcode]) - effects.NO_CHANGE
            depth += effects.BY_ARGUMENT[forms[opcode]](argument)
            if role == effects.JUMP:
                at += argument
            elif role == effects.JUMP_BACK:
                at -= argument
            elif role in effects.BRANCHES:
                pending.append((at + argument, depth + effects.BRANCHES[role]))
            elif operands := _operands(role, instruction, before, depth):
                found[at - 1 - int(caches[opcode], 16)] = operands
    return found


def _operands(role: str, instruction: Instruction, before: int, after: int) -> Operands | None:
    argument = instruction.argument
    match role:
        case effects.PRECALL:  # in 3.11, this makes the call itself once it is specialized
            return Operands(effects.CALL, argument, after - 2, after + argument)
        case effects.CALL:
            return Operands(role, argument, after - 1, after + 1 + argument)
        case effects.SET_ITEM:
            return Operands(role, argument, after, before)
        case ".":
            return None
    return Operands(role, argument, after - 1, before)
