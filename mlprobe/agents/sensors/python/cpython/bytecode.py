"""Finds the loops in a code object's instructions, and what each of them counts with."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import opcodes as op

_ADD, _ADD_IN_PLACE = 0, 13
STORES = (op.STORE_FAST, op.STORE_CELL, op.STORE_GLOBAL, op.STORE_FAST_PAIR)
# `self.step += 1` loads its object this many instructions before it loads the 1.
_OWNER_BEFORE = 3


class Instruction(NamedTuple):
    at: int  # in code units, with any EXTENDED_ARG before it
    after: int  # past its cache entries
    kind: str
    argument: int
    opcode: int


class Variable(NamedTuple):
    kind: str  # that of the instruction which stores it
    number: int  # among the frame's locals, or the code's names
    owner: int = 0  # for an attribute, the local that holds its object


class Loop(NamedTuple):
    first: int  # code units, both inside the loop
    last: int
    slot: int | None  # where a `for` keeps its iterator on the value stack
    targets: tuple[Variable, ...]  # what a `for` assigns
    # A variable that goes up by one in every turn, and the instruction that stores it.
    counter: Variable | None
    counted_at: int
    yields_once: bool  # in every turn


def find_loops(
    version: tuple[int, int], code: bytes, exception_table: bytes, is_one: Callable[[int], bool]
) -> list[Loop]:
    """Outer loops come first. `is_one` tells whether the constant of this number is 1."""
    instructions = list(decode(version, code))
    if any(instruction.kind == op.HIDDEN for instruction in instructions):
        return []
    handlers = list(exception_handlers(exception_table))
    # From 3.12 handlers lie after the rest, and the jumps back from them are no loops.
    cold = min((to for _, to, _, _ in handlers if version >= (3, 12)), default=len(code))
    spans = _spans(instructions, cold)
    # From 3.15 a `for` keeps an index above what it iterates over.
    slots_of_for = 2 if version >= (3, 15) else 1
    loops: list[Loop] = []
    for first, last, is_for in spans:
        body = [i for i in instructions if first <= i.at <= last]
        slot = None
        if is_for:
            # Between statements, the value stack holds only what enclosing blocks keep there.
            outer = [o.slot + slots_of_for for o in loops if o.slot is not None and o.last >= last]
            slot = max([0, *outer, *(depth for span, _, depth, _ in handlers if first in span)])
        inner = (range(a, b + 1) for a, b, _ in spans if first < a and b <= last)
        targets = tuple(_targets(body[1:])) if is_for else ()
        # Some turns jump over these instructions, or repeat them.
        unsure = set().union(*inner, *_skipped(body, first, last))
        counters = (found for found in _increments(body, is_one) if found[1] not in unsure)
        yields = [i.at not in unsure for i in body if i.kind == op.YIELD]
        counter, counted_at = next(counters, (None, 0))
        loops.append(Loop(first, last, slot, targets, counter, counted_at, yields == [True]))
    return loops


def decode(version: tuple[int, int], code: bytes) -> Iterator[Instruction]:
    kinds, caches = op.OPCODES[version]
    at = place = argument = 0
    while 2 * place + 1 < len(code):
        opcode, argument = code[2 * place], argument << 8 | code[2 * place + 1]
        place += 1 + int(caches[opcode], 16)
        if kinds[opcode] != op.EXTENDED_ARG:
            yield Instruction(at, place, kinds[opcode], argument, opcode)
            at, argument = place, 0


def exception_handlers(table: bytes) -> Iterator[tuple[range, int, int, int]]:
    """Of each entry of `co_exceptiontable`: its span, its target, its depth, and `lasti`."""
    numbers, number = [], 0
    for byte in table:
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    for start, length, target, depth in zip(*[iter(numbers)] * 4, strict=False):
        yield range(start, start + length), target, depth >> 1, depth & 1


def _spans(instructions: list[Instruction], cold: int) -> list[tuple[int, int, bool]]:
    fors = {i.at: i.after + i.argument - 1 for i in instructions if i.kind == op.FOR}
    jumps = ((i.after - i.argument, i.after - 1) for i in instructions if i.kind == op.JUMP_BACK)
    whiles: list[tuple[int, int]] = []
    for first, last in sorted(jumps, key=lambda jump: jump[1]):
        if first in fors or first < cold <= last:
            continue
        # A `continue` jumps to the test at the top, and the body's end to just after it.
        same = [span for span in whiles if span[0] <= first <= span[1]]
        whiles = [span for span in whiles if span not in same]
        whiles.append((min([first, *(span[0] for span in same)]), last))
    spans = [(*span, True) for span in fors.items()] + [(*span, False) for span in whiles]
    return sorted(spans, key=lambda span: (span[0], -span[1]))


def _skipped(body: list[Instruction], first: int, last: int) -> Iterator[range]:
    for instruction in body:
        if instruction.kind == op.JUMP and instruction.after + instruction.argument <= last:
            yield range(instruction.after, instruction.after + instruction.argument)
        elif instruction.kind == op.JUMP_BACK and instruction.after - instruction.argument == first:
            yield range(instruction.after, last + 1)


def stored_by(store: Instruction) -> Variable:
    if store.kind == op.STORE_FAST_PAIR:
        return Variable(op.STORE_FAST, store.argument >> 4)
    return Variable(store.kind, store.argument)


def _targets(body: list[Instruction]) -> Iterator[Variable]:
    for instruction in body:
        if instruction.kind in STORES:
            yield stored_by(instruction)
        elif instruction.kind != op.UNPACK:
            return


def _increments(
    body: list[Instruction], is_one: Callable[[int], bool]
) -> Iterator[tuple[Variable, int]]:
    for place, (one, add, store) in enumerate(zip(body, body[1:], body[2:], strict=False)):
        if add.kind != op.BINARY_OP or add.argument not in (_ADD, _ADD_IN_PLACE):
            continue
        small = one.kind == op.LOAD_SMALL_INT and one.argument == 1
        if not (small or (one.kind == op.LOAD_CONST and is_one(one.argument))):
            continue
        # `n = m + 1` counts nothing, so the plain form must load the variable that it stores.
        loaded = body[place - 1].argument
        if store.kind in STORES and (add.argument == _ADD_IN_PLACE or loaded == store.argument):
            yield stored_by(store), store.at
        elif _OWNER_BEFORE <= place < len(body) - 3 and add.argument == _ADD_IN_PLACE:
            owner, store = body[place - _OWNER_BEFORE], body[place + 3]
            if (owner.kind, store.kind) == (op.LOAD_FAST, op.STORE_ATTR):
                yield Variable(op.STORE_ATTR, store.argument, owner.argument), store.at
