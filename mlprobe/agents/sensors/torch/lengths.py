"""The length of a data set, where its `__len__` does no more than look one up."""

from mlprobe.agents.sensors.python.cpython import effects, layouts, opcodes
from mlprobe.agents.sensors.python.cpython.bytecode import Instruction, decode
from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.tensors import Tensors, is_array, is_tensor

_MOST_WRAPPERS, _LONGEST_CODE_UNITS = 4, 128
_SUBSCRIPT = 26  # the argument of BINARY_OP, from 3.14
_LOOK_UPS = {".", effects.PRECALL, effects.CALL, effects.GET_ITEM, effects.END}


def length_of(values: Values, tensors: Tensors, address: int, depth: int = 0) -> int | None:
    """Any read may raise one of `TORN`."""
    kind = values.class_of(address)
    if is_tensor(kind):
        return tensors.tensor(address).shape[0]
    if is_array(kind):
        return tensors.array(address).shape[0]
    if kind.name in ("list", "tuple", "dict"):
        return values.size(address)
    if kind.name == "range":
        return values.count(values.words(address, 6)[5])
    method = values.member(kind, "__len__")
    if depth > _MOST_WRAPPERS or not method or values.class_of(method).name != "function":
        return None
    if not (plan := _look_up_in(values, values.interpreter.word(method + layouts.FUNCTION_CODE))):
        return None
    names, subscripts = plan
    takes_length = names[0] == "len"
    takes_size = not takes_length and names[-1] in ("shape", "size")
    for name in names[1 if takes_length else 0 : -1 if takes_size else None]:
        if not (address := values.attributes(address).get(name, 0)):
            return None
    if takes_size and names[-1] == "shape":
        subscripts -= 1
    if subscripts == 1 and values.class_of(address).name in ("list", "tuple"):
        address = values.sequence(address, 1)[0]  # as in `self.tensors[0].size(0)`
    elif subscripts:
        return None
    if takes_length or (takes_size and _has_first_dimension(values, address, names[-1])):
        return length_of(values, tensors, address, depth + 1)
    return None if takes_size else values.count(address)


def _has_first_dimension(values: Values, address: int, name: str) -> bool:
    kind = values.class_of(address)
    return is_tensor(kind) or (is_array(kind) and name == "shape")


def _look_up_in(values: Values, code: int) -> tuple[list[str], int] | None:
    """The names that it uses, and how often it takes item 0. `None` if it does anything else."""
    interpreter = values.interpreter
    if (units := values.size(code)) > _LONGEST_CODE_UNITS:
        return None
    content = interpreter.read(code + interpreter.layout.code_instructions, 2 * units)
    subscripts = 0
    for instruction in decode(values.version, content):
        role = effects.EFFECTS[values.version][2][instruction.opcode]
        if role == effects.BINARY and instruction.argument == _SUBSCRIPT:
            role = effects.GET_ITEM
        is_number = instruction.kind in (opcodes.LOAD_SMALL_INT, opcodes.LOAD_CONST)
        if role not in _LOOK_UPS or (is_number and _constant(values, code, instruction) != 0):
            return None
        subscripts += role == effects.GET_ITEM
    names = values.sequence(interpreter.word(code + layouts.CODE_NAMES))
    return ([values.string(name) for name in names], subscripts) if names else None


def _constant(values: Values, code: int, load: Instruction) -> int | None:
    if load.kind == opcodes.LOAD_SMALL_INT:
        return load.argument
    constants = values.interpreter.word(code + layouts.CODE_CONSTANTS)
    return values.count(values.item(constants, load.argument))
