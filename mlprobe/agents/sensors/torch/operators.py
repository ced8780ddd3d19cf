"""The operator that the innermost frame is running. Any read may raise one of `TORN`."""

import re
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import effects, layouts
from mlprobe.agents.sensors.python.cpython.code import Code
from mlprobe.agents.sensors.python.cpython.frames import FrameCopy
from mlprobe.agents.sensors.python.cpython.operands import Operands, find_operands
from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.libraries import Libraries
from mlprobe.agents.sensors.torch.tensors import is_array, is_tensor

# By the argument of BINARY_OP: PyTorch's name and NumPy's. The in-place forms follow, in order.
_BINARY = (
    *(("add", "add"), ("bitwise_and", "bitwise_and"), ("floor_divide", "floor_divide")),
    *(("bitwise_left_shift", "left_shift"), ("matmul", "matmul"), ("mul", "multiply")),
    *(("remainder", "remainder"), ("bitwise_or", "bitwise_or"), ("pow", "power")),
    *(("bitwise_right_shift", "right_shift"), ("sub", "subtract"), ("div", "divide")),
    ("bitwise_xor", "bitwise_xor"),
)
_OTHERS = {
    effects.COMPARE: ("compare", "compare"),
    effects.NEGATE: ("neg", "negative"),
    effects.GET_ITEM: ("getitem", "getitem"),
    effects.SET_ITEM: ("setitem", "setitem"),
}
# Where each kind of native callable keeps its `PyMethodDef`, which is its name and its code.
_DEFINITION_AT = {"builtin_function_or_method": 16, "builtin_method": 16, "method_descriptor": 40}
_BOUND_FUNCTION, _BOUND_SELF, _UFUNC_NAME, _DISPATCHED = 16, 24, 56, 40
# The public part of a path such as numpy/linalg/_linalg.py is numpy.linalg.
_NUMERIC_FILE = re.compile(r"-packages/(numpy|scipy)/(?:(?!_|core/|lib/)(\w+)/)?(?:(linalg)/)?")
_PLUMBING = ("wrapper", "wrapped", "inner", "inner_f", "<module>")
_MOST_OPERANDS, _MOST_REMEMBERED = 16, 4096
_LONGEST_CODE_BYTES = 1 << 18
_INSTRUCTION = layouts.FRAME_INSTRUCTION // 8


class Call(NamedTuple):
    name: str
    arguments: list[int]
    is_torch: bool


class Operators:
    def __init__(self, values: Values, libraries: Libraries) -> None:
        self._values, self._libraries = values, libraries
        self._interpreter = values.interpreter
        self._operands: dict[Code, tuple[int, dict[int, Operands]]] = {}
        self._native_names: dict[int, str] = {}  # by `PyMethodDef`
        self._packages: dict[str, str] = {}  # by file

    def running(self, copies: list[FrameCopy], t_us: int) -> Call | None:
        if self._package(copies[-1][0].file) and (call := self._numeric_function(copies)):
            return call
        code, _, words, place = copies[-1]
        stack_start, by_unit = self._operands.get(code) or self._read_operands(code)
        operands = by_unit.get((words[place + _INSTRUCTION] - code.start) // 2)
        if not operands or place + code.words > len(words):
            return None
        slots = words[place + stack_start : place + code.words][operands.first : operands.end]
        # From 3.14 the lowest bit of a reference is a flag.
        held = [slot & -2 for slot in slots[:_MOST_OPERANDS] if slot & -2]
        if not held:
            return None
        if operands.role in (effects.CALL, effects.CALL_UNPACKED):
            return self._call(held[0], held[1:], t_us)
        return self._symbol(operands, held)

    def _call(self, function: int, arguments: list[int], t_us: int) -> Call | None:
        values, word = self._values, self._interpreter.word
        kind = values.class_of(function).name
        if kind == "method":
            arguments = [word(function + _BOUND_SELF), *arguments]
            function = word(function + _BOUND_FUNCTION)
            kind = values.class_of(function).name
        if kind == "numpy._ArrayFunctionDispatcher":
            function = word(function + _DISPATCHED)
            kind = values.class_of(function).name
        if kind == "numpy.ufunc":
            name = values.name_at(function + _UFUNC_NAME)
            return Call(f"numpy.{name}", arguments, False) if name.isidentifier() else None
        if kind == "torch.tensortype":  # such as `torch.FloatTensor`
            return Call("tensor", arguments, True)
        if kind not in _DEFINITION_AT:
            return None
        if not (name := self._native_name(word(function + _DEFINITION_AT[kind]), t_us)):
            return None
        if kind != "method_descriptor" and (owner := word(function + _BOUND_SELF)):
            arguments = [owner, *arguments]
        # As in `add.reduce`.
        if "." in name and arguments and values.class_of(arguments[0]).name == "numpy.ufunc":
            ufunc = values.name_at(arguments[0] + _UFUNC_NAME)
            name = name.replace(".", f".{ufunc}.") if ufunc.isidentifier() else name
        return Call(name, arguments, "." not in name)

    def _native_name(self, definition: int, t_us: int) -> str:
        """Empty unless the function's machine code is PyTorch's, NumPy's or SciPy's."""
        if (name := self._native_names.get(definition)) is not None:
            return name
        text, machine_code = self._values.words(definition, 2)
        if self._values.words(definition, 2) != [text, machine_code]:
            raise ValueError("the function changed")
        if (library := self._libraries.holder(machine_code, t_us)) is None:
            return ""
        name = self._values.c_string(text)
        if not name.isidentifier():
            name = ""
        elif "/torchinductor" in library:
            name = "compiled_kernel"
        elif package := self._package(library):
            name = f"{package}.{name}"
        elif "/libtorch_python" not in library:
            name = ""
        if len(self._native_names) >= _MOST_REMEMBERED:
            self._native_names.clear()
        self._native_names[definition] = name
        return name

    def _symbol(self, operands: Operands, held: list[int]) -> Call | None:
        """An operator that is written as a symbol, such as `a @ b`."""
        role, suffix = operands.role, ""
        if role != effects.BINARY:
            names = _OTHERS[role]
        elif operands.argument >= 2 * len(_BINARY):  # from 3.14
            role, names = effects.GET_ITEM, _OTHERS[effects.GET_ITEM]
        else:
            names = _BINARY[operands.argument % len(_BINARY)]
            suffix = "_" if operands.argument >= len(_BINARY) else ""
        if role == effects.SET_ITEM:
            held = [*held[1:], held[0]]
        deciding = held[:1] if role in (effects.GET_ITEM, effects.SET_ITEM) else held
        kinds = [self._values.class_of(operand) for operand in deciding]
        if any(map(is_tensor, kinds)):
            return Call(names[0] + (suffix if is_tensor(kinds[0]) else ""), held, True)
        return Call(f"numpy.{names[1]}", held, False) if any(map(is_array, kinds)) else None

    def _numeric_function(self, copies: list[FrameCopy]) -> Call | None:
        """The function of NumPy's or SciPy's that the innermost frames were entered through."""
        entry = None
        for copy in reversed(copies):
            if not self._package(copy[0].file):
                break
            name = copy[0].name.rpartition(".")[2]
            is_private = name.startswith("_") and not name.endswith("__")
            if name not in _PLUMBING and not is_private and "<" not in copy[0].name:
                entry = copy
        if not entry:
            return None
        code, _, words, place = entry
        layout = self._interpreter.layout
        stack_size_at = code.start - layout.code_instructions + layout.code_stack_size
        counted = self._interpreter.read(stack_size_at - layouts.ARGUMENTS_BEFORE_STACK_SIZE, 4)
        first = place + layout.frame_locals // 8
        slots = words[first : first + min(int.from_bytes(counted, "little"), _MOST_OPERANDS)]
        arguments = [slot & -2 for slot in slots if slot & -2]
        return Call(f"{self._package(code.file)}.{code.name}", arguments, False)

    def _package(self, file: str) -> str:
        if (package := self._packages.get(file)) is None:
            found = _NUMERIC_FILE.search(file)
            package = ".".join(filter(None, found.groups())) if found else ""
            if len(self._packages) >= _MOST_REMEMBERED:
                self._packages.clear()
            self._packages[file] = package
        return package

    def _read_operands(self, code: Code) -> tuple[int, dict[int, Operands]]:
        interpreter = self._interpreter
        address = code.start - interpreter.layout.code_instructions
        stack_size = interpreter.read(address + interpreter.layout.code_stack_size, 4)
        by_unit = find_operands(
            interpreter.version,
            interpreter.read(code.start, min(code.end - code.start, _LONGEST_CODE_BYTES)),
            self._values.content(interpreter.word(address + layouts.CODE_EXCEPTIONS)),
        )
        if len(self._operands) >= _MOST_REMEMBERED:
            self._operands.clear()
        self._operands[code] = (code.words - int.from_bytes(stack_size, "little"), by_unit)
        return self._operands[code]
