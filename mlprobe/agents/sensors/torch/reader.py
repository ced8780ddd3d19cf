"""Reads the inside of one process's samples: module, operator, tensors and modes."""

import contextlib
import functools
from operator import add
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.frames import FrameCopy, has_moved
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.batches import Batches
from mlprobe.agents.sensors.torch.contents import StillWeights, Zeros
from mlprobe.agents.sensors.torch.graph import ACCUMULATE, Graph, Node
from mlprobe.agents.sensors.torch.libraries import Libraries, Variables
from mlprobe.agents.sensors.torch.modes import UNREAD, Modes
from mlprobe.agents.sensors.torch.modules import Module, Modules
from mlprobe.agents.sensors.torch.operators import Call, Operators
from mlprobe.agents.sensors.torch.origins import Origins
from mlprobe.agents.sensors.torch.repeats import Repeats
from mlprobe.agents.sensors.torch.settings import Settings
from mlprobe.agents.sensors.torch.tensors import (
    Padding,
    Shape,
    Tensor,
    Tensors,
    is_array,
    is_tensor,
)

_MODULE_CALL, _IMPORT, _LOADER = "_wrapped_call_impl", "_find_and_load", "_worker_loop"
_COMPILED, _AUTOGRAD_FILE = "compile_wrapper", "/torch/autograd/__init__.py"
_FUNCTION_FILE = "/torch/autograd/function.py"
_NOTABLE = {_MODULE_CALL, _IMPORT, _LOADER, _COMPILED, "backward", "grad", "apply"}
_CONVOLUTIONS = {f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)}
_MOST_TENSORS, _MOST_OPTIONS, _CONVOLUTION_ARGUMENTS = 8, 5, 7
_MOST_KEYWORDS = 16
# The keywords under which models take a mask, and the value that marks its padding.
_MASKS = {"attention_mask": 0, "src_key_padding_mask": 1, "key_padding_mask": 1}
# While no mask is found, each look is followed by a longer gap than the last.
_MASK_GAP_STEP_US, _LONGEST_MASK_GAP_US = 100_000, 5_000_000
_LOSSES, _ENOUGH_LABELS = ("cross_entropy_loss", "nll_loss_nd"), 20_000
_MOST_REMEMBERED = 4096
_INSTRUCTION = layouts.FRAME_INSTRUCTION // 8


class Inside(NamedTuple):
    """A row of the recording's `insides`."""

    model: str = ""
    module: str = ""
    module_class: str = ""
    operator: str = ""
    backward: int = 0
    shapes: tuple[Shape | None, ...] = ()
    dtypes: tuple[str, ...] = ()
    options: tuple[Shape, ...] = ()
    device: str = ""
    autocast: str = ""
    grad: int = UNREAD
    training: int = UNREAD
    input_shape: Shape = ()  # of the module's first input, if that has a dtype
    input_dtype: str = ""


class InsideReader:
    """Each part is read on its own, so that one that is torn or unknown costs only itself."""

    def __init__(self, pid: int, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self.values = values = Values(interpreter)
        self._first_local = interpreter.layout.frame_locals // 8
        self.libraries = Libraries(pid)
        self.variables = Variables(interpreter)
        self.tensors = Tensors(values)
        self.graph = Graph(values)
        self.modules = Modules(values, self.tensors)
        self.modes = Modes(interpreter, self.variables, self.tensors)
        self.settings = Settings(values, self.tensors, self.modules)
        self.batches = Batches(values, self.tensors, self.modules)
        self.zeros = Zeros(self.tensors)
        self.still_weights = StillWeights(self.tensors, self.modules)
        self._operators = Operators(values, self.libraries)
        self._origins = Origins(values, self.graph, self.modules)
        self._repeats = Repeats(self._origins.module_of)
        self.uses_torch = self.compiles = False
        self.backward_samples = self.named_backward_samples = 0
        self.padding = Padding()  # of all the masks that were seen
        self.labels = self.ignored = 0  # of all the targets of a loss that were seen
        self.channels_last: bool | None = None  # in any `conv2d` that was seen
        self._next_mask_us = self._mask_looks = 0
        self._grads: dict[tuple[int, ...], int] = {}  # by the instructions that call a model
        self._operands: dict[int, Tensor] = {}  # of this sample's operator, by their addresses
        self._thread: dict[str, list[int]] = {}  # the variables of the one that is being read

    def read(self, state: int, copies: list[FrameCopy], t_us: int) -> Inside | None:
        """`copies` are the frames that were just read from the thread that has this state."""
        calls: list[int] = []  # the places of the frames that call a module
        backward = loads = in_function = False
        for place, (code, _, _, _) in enumerate(copies):
            if code.name not in _NOTABLE:
                continue
            if code.name == _MODULE_CALL:
                calls.append(place)
            elif code.name == _IMPORT:
                return None
            elif code.name == _LOADER:
                loads = True
            elif code.name == _COMPILED:
                self.compiles = True
            elif code.file.endswith(_FUNCTION_FILE):
                in_function = True
            elif code.file.endswith(_AUTOGRAD_FILE):
                backward = True
                calls = []  # any that follow are recomputing what a checkpoint left out
        self.graph.forget()
        self._operands.clear()
        self._thread = {}
        with contextlib.suppress(*TORN):
            self._thread = self.variables.of_thread(state)
        inside: Inside | None
        if backward and not calls:
            inside, is_torch = self._backward(), True
        else:
            inside, is_torch = self._outside_autograd(copies, calls, backward, t_us)
        # Gradients are off within any `autograd.Function`, and a compiled model trains as one.
        if inside and in_function and not inside.grad:
            inside = inside._replace(grad=UNREAD)
        if calls and inside and inside.grad and inside.training and not (backward or loads):
            with contextlib.suppress(*TORN):
                self.batches.look([copies[place] for place in calls], t_us)
        if is_torch and not loads:  # a loader's worker has a copy of all its parent's objects
            self.uses_torch = True
            self.settings.look_if_due(copies, t_us, backward)
        return inside

    def _outside_autograd(
        self, copies: list[FrameCopy], calls: list[int], backward: bool, t_us: int
    ) -> tuple[Inside | None, bool]:
        """The inside, and whether it is PyTorch's."""
        made, grad, call = 0, UNREAD, None
        # What changes soonest is read first.
        with contextlib.suppress(*TORN):
            grad = self.modes.grad(self._thread)
            if grad == 1 and (places := self._thread.get("sequence")):
                made = self._interpreter.word(places[0])
            if calls and calls[0]:
                grad = self._confirmed(grad, copies[: calls[0]])
        with contextlib.suppress(*TORN):
            call = self._operators.running(copies, t_us)
        is_torch = bool(calls or (call and call.is_torch))
        inside = self._forward(copies, calls, call, made, t_us) if calls or call else Inside()
        if is_torch or grad == 0:
            return _with(inside, backward=int(backward), grad=grad), is_torch
        return inside if call else None, False

    def _confirmed(self, grad: int, callers: list[FrameCopy]) -> int:
        """If a quick model has returned since its stack was read, the mode is of later code. Then
        the last one that was read during such a call stands."""
        path = tuple(words[place + _INSTRUCTION] for _, _, words, place in callers)
        _, chunk, _, place = callers[-1]
        if self._interpreter.word(chunk + 8 * (place + _INSTRUCTION)) == path[-1]:
            if len(self._grads) >= _MOST_REMEMBERED:
                self._grads.clear()
            self._grads[path] = grad
        return self._grads.get(path, UNREAD)

    def _current_node(self) -> int:
        with contextlib.suppress(*TORN):
            for place in self._thread.get("node", ()):
                if (node := self._interpreter.word(place)) and self.graph.is_node(node):
                    return node
        return 0

    def _backward(self) -> Inside:
        address = self._current_node()
        inside, graph = Inside(backward=1), self.graph
        self.backward_samples += 1
        if not address:
            return inside
        with contextlib.suppress(*TORN):
            inside = Inside(operator=graph.name(address), backward=1)
            self.named_backward_samples += 1
            node = graph.node(address)
            gradients = [graph.gradient(address)]
            for edge, number in zip(node.edges[: _MOST_TENSORS - 1], node.inputs, strict=False):
                gradients.append(graph.gradient(edge, number) if edge else None)
            # A shape that is missing must mean that the gradient is not computed.
            if all(g or not e for g, e in zip(gradients, [address, *node.edges], strict=False)):
                inside = _with_tensors(inside, *gradients)
            if module := self._module_of(node, inside):
                self.still_weights.in_training.add(module.root)
                inside = self._with_module(inside, module)
        return inside

    def _module_of(self, node: Node, inside: Inside) -> Module | None:
        if node.name == ACCUMULATE or not (places := self._thread.get("sequence")):
            return self._origins.module_of(node)
        nodes_since = self._interpreter.word(places[0]) - node.sequence
        return self._repeats.module_of(node, (inside, node.height, nodes_since))

    def _forward(
        self, copies: list[FrameCopy], calls: list[int], call: Call | None, made: int, t_us: int
    ) -> Inside:
        inside, module = Inside(operator=call.name if call else ""), None
        tensors: list[int] = []
        if call:
            with contextlib.suppress(*TORN):
                found, tensors = self._tensors_of(call)
                options = self._options_of(call) if call.name in _CONVOLUTIONS else ()
                # A quick loop may have come round meanwhile. The second reading is far quicker.
                is_over = has_moved(self._interpreter, copies[-1])
                if is_over or self._tensors_of(call)[0] != found:
                    tensors = []
                    self._operands.clear()
                else:
                    inside = _with_tensors(inside, *found, options=options)
                    self._look_into(call.name, tensors)
        if call and not call.is_torch and not calls:
            return inside
        _, _, words, place = copies[calls[0] - 1 if calls else -1]
        site = words[place + _INSTRUCTION]
        with contextlib.suppress(*TORN):
            autocast = self.modes.autocast(self._thread, site, bool(call))
            inside = _with(inside, autocast=autocast)
        with contextlib.suppress(*TORN):
            if calls:
                running = [self._local(copies[place], 0) for place in calls]
                if running[0] not in self.modules.known:
                    self.settings.meet_model(site, copies, t_us)
                module = self.modules.innermost(running, t_us)
                inside = self._with_module(inside, module)
                if module and module.address == running[-1]:
                    inside = self._with_input(inside, copies[calls[-1]])
                self._count_padding([copies[place] for place in calls], t_us)
            if made and tensors and (module or not calls):
                self._origins.learn(module, inside.operator, tensors, made)
        return inside

    def _with_module(self, inside: Inside, module: Module | None) -> Inside:
        if not module:
            return inside
        return _with(
            inside,
            model=module.model,
            module=module.name,
            module_class=module.kind.name,
            training=self.modules.training(module),
        )

    def _with_input(self, inside: Inside, call: FrameCopy) -> Inside:
        with contextlib.suppress(*TORN):
            first = self.values.first_item(self._local(call, 1))
            if first and (tensor := self._operands.get(first) or self.tensors.identify(first)[1]):
                return _with(inside, input_shape=tensor.shape, input_dtype=tensor.dtype)
        return inside

    def _tensors_of(self, call: Call) -> tuple[list[Tensor | None], list[int]]:
        """The call's tensors and arrays, also in lists and keywords, and the tensors' addresses."""
        values = self.values
        found: list[Tensor | None] = []
        addresses = []
        pending = [(argument, 0) for argument in reversed(call.arguments)]
        while pending and len(found) < _MOST_TENSORS:
            address, depth = pending.pop()
            kind, tensor = self.tensors.identify(address)
            if tensor:
                found.append(tensor)
                self._operands[address] = tensor
                addresses.append(address)
            elif is_array(kind):
                found.append(self.tensors.array(address))
            elif kind.name in ("list", "tuple") and depth < 2:
                items = values.sequence(address, _MOST_TENSORS)
                pending += [(item, depth + 1) for item in reversed(items)]
            elif kind.name == "dict" and not depth and values.size(address) <= _MOST_KEYWORDS:
                pending += [(item, 1) for item in reversed(values.items(address).values())]
        return found, addresses

    def _options_of(self, call: Call) -> tuple[Shape, ...]:
        """The numbers that follow a convolution's input, weight and bias."""
        values = self.values
        first = [is_tensor(values.class_of(argument)) for argument in call.arguments].index(True)
        if len(call.arguments) < first + _CONVOLUTION_ARGUMENTS:  # the rest may be keywords
            return ()
        options = []
        for argument in call.arguments[first + 3 :][:_MOST_OPTIONS]:
            numbers = [values.count(item) for item in values.sequence(argument, 3) or [argument]]
            options.append(tuple(number for number in numbers if number is not None))
        return tuple(options)

    def _count_padding(self, calls: list[FrameCopy], t_us: int) -> None:
        if t_us < self._next_mask_us:
            return
        self._mask_looks += 1
        self._next_mask_us = t_us + min(self._mask_looks * _MASK_GAP_STEP_US, _LONGEST_MASK_GAP_US)
        self.values.forget()
        for copy in calls[:3]:
            keywords = self.values.items(self._local(copy, 2))
            for name in _MASKS.keys() & keywords.keys():
                mask = keywords[name]
                self._mask_looks = 1
                if is_tensor(self.values.class_of(mask)):
                    if padding := self.tensors.padding_in(mask, _MASKS[name]):
                        self.padding = Padding(*map(add, self.padding, padding))
                    return

    def _look_into(self, operator: str, tensors: list[int]) -> None:
        if operator == "conv2d" and tensors and not self.channels_last:
            self.channels_last = any(map(self.tensors.is_channels_last, tensors[:2]))
        elif operator in _LOSSES and self.labels < _ENOUGH_LABELS:
            labels, ignored = self.tensors.ignored_among(tensors[1])
            self.labels += labels
            self.ignored += ignored
        self.zeros.look(operator, [(address, self._operands[address]) for address in tensors])

    def _local(self, copy: FrameCopy, number: int) -> int:
        return int(copy[2][copy[3] + self._first_local + number]) & -2


# Samples repeat, and looking an inside up costs a fraction of making it.
_with = functools.lru_cache(_MOST_REMEMBERED)(Inside._replace)


@functools.lru_cache(_MOST_REMEMBERED)
def _with_tensors(
    inside: Inside, *tensors: Tensor | None, options: tuple[Shape, ...] = ()
) -> Inside:
    return inside._replace(
        options=options,
        shapes=tuple(tensor.shape if tensor else None for tensor in tensors),
        dtypes=tuple(tensor.dtype if tensor else "" for tensor in tensors),
        device=next((tensor.device for tensor in tensors if tensor), ""),
    )
