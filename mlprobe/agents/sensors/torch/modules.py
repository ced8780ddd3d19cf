"""The names of a process's modules, as `named_modules` gives them, and who owns each parameter."""

import math
import time
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.interpreter import TORN
from mlprobe.agents.sensors.python.cpython.values import Class, Values
from mlprobe.agents.sensors.torch.tensors import Tensors, is_tensor

_MOST_MODULES, _DEEPEST = 20_000, 64
# Walking models takes at most about this part of a core, once the first few have been walked.
_WALKING_CORES, _FREE_WALKING_US = 0.001, 100_000


class Module(NamedTuple):
    address: int
    name: str
    kind: Class
    model: str  # the class of the outermost module
    root: int
    parent: int


def is_module(kind: Class) -> bool:
    return "Module" in kind.bases


class Modules:
    def __init__(self, values: Values, tensors: Tensors) -> None:
        self._values, self.tensors = values, tensors
        self.known: dict[int, Module] = {}
        self.owners: dict[int, Module] = {}  # by the `TensorImpl` of each parameter
        self.weights: dict[Module, int] = {}  # the address of each one's `weight`
        self.shared: set[int] = set()  # the parameters that several modules have
        self._flags: dict[int, int] = {}  # by the addresses of `True` and `False`
        self.compiled = False
        self._trees: dict[int, list[int]] = {}
        self._paid_us = -math.inf

    def innermost(self, running: list[int], t_us: int) -> Module | None:
        """`running` has the modules on a stack, outermost first.

        One that belongs to no model, as in `nn.ReLU()(x)`, goes with the module that called it.
        """
        if running[0] in self.known and (module := self._current(running[-1])):
            return module
        if not self._current(running[0]):
            self.walk(running[0], t_us)
        for place in reversed(range(len(running))):
            if module := self._current(running[place]):
                if place < len(running) - 1 and self.walk(module.root, t_us):
                    return self._current(running[-1]) or module  # the model may have gained it
                return module
        return None

    def around(self, modules: set[Module]) -> Module | None:
        """The innermost module that holds all of these."""
        paths = []
        for module in modules:
            path = [module]
            while len(path) < _DEEPEST and (parent := self.known.get(path[-1].parent)):
                path.append(parent)
            paths.append(path)
        return next((module for module in paths[0] if all(module in p for p in paths)), None)

    def beside(self, address: int) -> list[int]:
        """The modules of the model that this known one belongs to."""
        return [one for one in self._trees.get(self.known[address].root, ()) if one in self.known]

    def training(self, module: Module) -> int:
        values, address = self._values, module.address
        if module.kind.name == "OptimizedModule":  # it has a property in its place
            address = values.lookup(values.attribute(address, "_modules"), "_orig_mod")
            flag = values.attribute(address, "training")
        else:
            flag = values.in_dictionary(address, module.kind, "training")
        if flag not in self._flags:
            if not flag or not isinstance(value := self._values.scalar(flag), bool):
                return -1
            self._flags[flag] = int(value)
        return self._flags[flag]

    def walk(self, root: int, t_us: int) -> bool:
        """Name the modules under this one, unless too much time has gone on that lately."""
        self._paid_us = max(self._paid_us, t_us - _FREE_WALKING_US / _WALKING_CORES)
        if self._paid_us > t_us:
            return False
        began_s = time.thread_time()
        try:
            self._walk(root)
        except TORN:
            return False
        finally:
            self._paid_us += (time.thread_time() - began_s) * 1e6 / _WALKING_CORES
        return True

    def _current(self, address: int) -> Module | None:
        module = self.known.get(address)
        return module if module and self._values.class_of(address) == module.kind else None

    def _walk(self, root: int) -> None:
        values = self._values
        values.forget()
        model = values.class_of(root).name
        found: dict[int, Module] = {}
        owners: dict[int, Module] = {}
        weights: dict[Module, int] = {}
        pending = [(root, "", 0)]
        while pending and len(found) < _MOST_MODULES:
            address, name, parent = pending.pop()
            kind = values.class_of(address)
            if address in found or not is_module(kind):
                continue
            attributes = values.attributes(address)
            if "_modules" not in attributes:  # another library's, or not yet made
                continue
            module = found[address] = Module(address, name, kind, model, root, parent)
            self.compiled |= kind.name == "OptimizedModule" or self._calls_dynamo(attributes)
            for key, parameter, impl in self._parameters(attributes):
                if key == "weight":
                    weights[module] = parameter
                if owners.setdefault(impl, module) is not module:
                    self.shared.add(impl)
            for key, child in reversed(values.items(attributes["_modules"]).items()):
                pending.append((child, f"{name}.{key}" if name else key, address))
        if len(self.known) + len(found) > _MOST_MODULES:
            self.known, self.owners, self._trees = {}, {}, {}
        for address in self._trees.pop(root, []):
            if address in self.known and self.known[address].root == root:
                del self.known[address]
        self._trees[root] = list(found)
        # A module that two models share has its name in the larger.
        for address, module in found.items():
            if not self._is_in_larger_tree(address, len(found)):
                self.known[address] = module
        if len(self.owners) > 4 * _MOST_MODULES:
            self.owners, self.shared = {}, set()
        self.weights = {
            module: weight
            for module, weight in (self.weights | weights).items()
            if self.known.get(module.address) == module
        }
        self.owners |= {impl: self.known[module.address] for impl, module in owners.items()}

    def _is_in_larger_tree(self, address: int, size: int) -> bool:
        """A freed model leaves its addresses to the next, so the old parent must still hold it."""
        try:
            old = self._current(address)
            if not old or len(self._trees.get(old.root, ())) < size or not old.parent:
                return False
            children = self._values.attributes(old.parent).get("_modules", 0)
            return address in self._values.items(children).values()
        except TORN:
            return False

    def _calls_dynamo(self, attributes: dict[str, int]) -> bool:
        """`Module.compile` sets this attribute, and so may anything else that wraps the call."""
        call, word = attributes.get("_compiled_call_impl"), self._values.interpreter.word
        if not call or self._values.class_of(call).name != "function":
            return False
        file = word(word(call + layouts.FUNCTION_CODE) + layouts.CODE_FILE)
        return "/_dynamo/" in self._values.string(file)

    def _parameters(self, attributes: dict[str, int]) -> list[tuple[str, int, int]]:
        """Each one's name, its address and that of its `TensorImpl`."""
        found = []
        try:
            for name, parameter in self._values.items(attributes.get("_parameters", 0)).items():
                if is_tensor(self._values.class_of(parameter)):
                    if not self.tensors.autocast_bits:
                        self.tensors.tensor(parameter)
                    found.append((name, parameter, self.tensors.impl(parameter)))
        except TORN:
            pass  # the modules keep their names where tensors cannot be read
        return found
