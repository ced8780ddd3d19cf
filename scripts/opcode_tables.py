"""Prints the rows of opcodes.py and effects.py for the Python that runs it, which is 3.14 or later.

It uses only the standard library: .pythons/3.15/bin/python scripts/opcode_tables.py
"""

import dis
import sys

KINDS = {
    "F": "FOR_ITER SEND",
    "J": "JUMP_FORWARD POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE",
    "B": "JUMP_BACKWARD",
    "E": "EXTENDED_ARG",
    "C": "LOAD_CONST",
    "I": "LOAD_SMALL_INT",
    "L": "LOAD_FAST LOAD_FAST_BORROW LOAD_FAST_CHECK",
    "O": "BINARY_OP",
    "U": "UNPACK_SEQUENCE",
    "Y": "YIELD_VALUE",
    "S": "STORE_FAST",
    "D": "STORE_DEREF",
    "G": "STORE_GLOBAL STORE_NAME",
    "A": "STORE_ATTR",
    "P": "STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST",
}
ROLES = {
    "C": "CALL CALL_KW",
    "X": "CALL_FUNCTION_EX",
    "O": "BINARY_OP",
    "M": "COMPARE_OP",
    "N": "UNARY_NEGATIVE",
    "I": "BINARY_SLICE",
    "S": "STORE_SLICE STORE_SUBSCR",
    "E": "RETURN_VALUE RAISE_VARARGS RERAISE",
    "G": "JUMP_FORWARD",
    "B": "JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT",
    "J": "FOR_ITER SEND END_ASYNC_FOR POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_JUMP_IF_NONE"
    " POP_JUMP_IF_NOT_NONE",
}
BY_ARGUMENT = {
    ".": lambda argument: 0,
    "+": lambda argument: argument,
    "-": lambda argument: -argument,
    "=": lambda argument: -2 * argument,
    "l": lambda argument: argument & 1,
    "m": lambda argument: -(argument & 1),
    "x": lambda argument: (argument & 255) + (argument >> 8),
}
NO_CHANGE = 5


def general_name(opcode):
    name = dis._all_opname[opcode]
    return dis.deoptmap.get(name, name)


def is_hidden(name):
    return name.startswith("INSTRUMENTED") or name in ("ENTER_EXECUTOR", "TRACE_RECORD")


def letter(letters, name):
    if is_hidden(name):
        return "?"
    return next((key for key, names in letters.items() if name in names.split()), ".")


def effect(name):
    """The change in the stack's depth, and the letter for what the argument adds."""
    if name not in dis.opmap or is_hidden(name):
        return 0, "."
    changes = {n: dis.stack_effect(dis.opmap[name], n, jump=False) for n in (0, 1, 2, 3, 258)}
    for form, added in BY_ARGUMENT.items():
        if all(change == changes[0] + added(n) for n, change in changes.items()):
            return changes[0], form
    raise ValueError(f"{name} needs a new form in BY_ARGUMENT")


def print_row(*strings):
    print(f"    {sys.version_info[:2]}: (")
    for string in strings:
        parts = (f'        "{string[start : start + 64]}"' for start in range(0, 256, 64))
        print("\n".join(parts) + ",")
    print("    ),")


names = [general_name(opcode) for opcode in range(256)]
caches = (0 if is_hidden(name) else dis._inline_cache_entries.get(name, 0) for name in names)
print_row("".join(letter(KINDS, name) for name in names), "".join(f"{n:x}" for n in caches))
print_row(
    "".join(str(NO_CHANGE + effect(name)[0]) for name in names),
    "".join(effect(name)[1] for name in names),
    "".join(letter(ROLES, name) for name in names),
)
