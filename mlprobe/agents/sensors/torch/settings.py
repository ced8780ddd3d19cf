"""Finds the loaders, optimizers, wrappers and models that a thread's variables lead to."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import layouts, opcodes
from mlprobe.agents.sensors.python.cpython.bytecode import STORES, decode, stored_by
from mlprobe.agents.sensors.python.cpython.code import Code, line_at
from mlprobe.agents.sensors.python.cpython.frames import FrameCopy
from mlprobe.agents.sensors.python.cpython.interpreter import TORN
from mlprobe.agents.sensors.python.cpython.values import Class, Scalar, Values
from mlprobe.agents.sensors.torch.lengths import length_of
from mlprobe.agents.sensors.torch.modules import Modules, is_module
from mlprobe.agents.sensors.torch.owners import OWNERS, Owner
from mlprobe.agents.sensors.torch.tensors import Tensors, is_tensor

# One search looks at so many objects, so far from a variable, and into containers this small.
_MOST_OBJECTS, _DEEPEST, _SMALL = 1200, 3, 8
# Searches come ever more seldom, and take no more than this part of a core after the first few.
_FIRST_GAP_US, _LONGEST_GAP_US, _GAP_GROWTH = 1_000_000, 120_000_000, 3
_SEARCHING_CORES, _FREE_SEARCHING_US = 0.0003, 200_000
_RESERVE_US = 140_000  # of that, for the searches that a new model sets off
_MOST_OWNERS = 64
_FUNCTION_NAME, _DTYPE_NAME = 32, 17
_LONGEST_TEXT = 64
_OWNER_BASES = frozenset(owner.base for owner in OWNERS)


class Place(NamedTuple):
    """A variable of the user's, and the code that it belongs to."""

    name: str = ""
    code: Code | None = None
    is_global: bool = False


class Found(NamedTuple):
    owner: str
    variable: str
    file: str
    line: int
    settings: dict[str, Scalar]


class Settings:
    def __init__(self, values: Values, tensors: Tensors, modules: Modules) -> None:
        self._values, self._tensors, self._modules = values, tensors, modules
        self._layout = values.interpreter.layout
        self._globals = 8 if values.version < (3, 12) else 24
        self.found: dict[int, Found] = {}  # by the owner's address
        self.optimizers: set[int] = set()  # their addresses, until they are seen to be freed
        self._due_us = 0
        self._gap_us = _FIRST_GAP_US
        self._paid_us = -math.inf  # the time by which the searches so far are paid for
        self._has_seen_backward = False
        self._model_sites: set[int] = set()

    def look_if_due(self, copies: list[FrameCopy], t_us: int, backward: bool) -> None:
        if backward and not self._has_seen_backward:  # by now, all that training needs is made
            self._has_seen_backward = True
            self._look(copies, t_us)
        elif t_us >= self._due_us and self._paid_us <= t_us - _RESERVE_US / _SEARCHING_CORES:
            self._look(copies, t_us)

    def look_soon(self) -> None:
        """In the next backward pass, as something new is being trained."""
        self._has_seen_backward = False

    def meet_model(self, site: int, copies: list[FrameCopy], t_us: int) -> None:
        """This instruction calls an unknown module, which may be a part of a new model."""
        if site not in self._model_sites and len(self._model_sites) < _MOST_OBJECTS:
            self._model_sites.add(site)
            self._has_seen_backward = False
            self._look(copies, t_us)

    def _look(self, copies: list[FrameCopy], t_us: int) -> None:
        if self._paid_us > t_us:
            return
        self._due_us = t_us + self._gap_us
        self._gap_us = min(self._gap_us * _GAP_GROWTH, _LONGEST_GAP_US)
        began_s = time.thread_time()
        models = self._search(copies)
        self._paid_us = max(self._paid_us, t_us - _FREE_SEARCHING_US / _SEARCHING_CORES)
        self._paid_us += (time.thread_time() - began_s) * 1e6 / _SEARCHING_CORES
        walked = set()
        for model in models:
            known = self._modules.known.get(model)
            if not (known and known.root in walked) and self._modules.walk(model, t_us):
                walked.add(model)

    def _search(self, copies: list[FrameCopy]) -> list[int]:
        """Read the settings of each owner within reach, and return the modules."""
        values = self._values
        values.forget()
        pending = deque((address, place, 0) for address, place in self._variables(copies))
        seen: set[int] = set()
        models = []
        while pending and len(seen) < _MOST_OBJECTS:
            address, place, depth = pending.popleft()
            if address in seen:
                continue
            seen.add(address)
            with contextlib.suppress(*TORN):
                kind = values.class_of(address)
                if kind.bases & _OWNER_BASES:
                    self._read_owner(address, kind, place, depth)
                if is_module(kind):
                    models.append(address)
                    pending += [(held, place, depth + 1) for held in self._optimizers_of(address)]
                elif depth < _DEEPEST:
                    pending += [(held, place, depth + 1) for held in self._held_by(address, kind)]
        return models

    def _optimizers_of(self, model: int) -> list[int]:
        """A policy often keeps its own."""
        values = self._values
        attributes = values.attributes(model)
        held = (address for name, address in attributes.items() if not name.startswith("_"))
        return [address for address in held if "Optimizer" in values.class_of(address).bases]

    def _held_by(self, address: int, kind: Class) -> list[int]:
        values = self._values
        if kind.name in ("list", "tuple", "dict"):
            if values.size(address) > _SMALL:
                return []
            return values.sequence(address) or list(values.items(address).values())
        if kind.has_attributes and not is_tensor(kind) and "Logger" not in kind.bases:
            return list(values.attributes(address).values())
        return []

    def _variables(self, copies: list[FrameCopy]) -> list[tuple[int, Place]]:
        """The user's variables first, and then the locals of libraries' frames."""
        users, libraries = [], []
        namespaces = set()
        for copy in copies:
            code, _, words, place = copy
            with contextlib.suppress(*TORN):
                if (
                    "-packages/" in code.file
                    or "/lib/python3" in code.file
                    or "<frozen" in code.file
                ):
                    libraries += [(address, Place()) for _, address in self._locals(copy)]
                    continue
                users += [(address, Place(name, code)) for name, address in self._locals(copy)]
                if (namespace := words[place + self._globals // 8]) not in namespaces:
                    namespaces.add(namespace)
                    for name, address in self._values.items(namespace).items():
                        users.append((address, Place(name, code, is_global=True)))
        return users + libraries

    def _locals(self, copy: FrameCopy) -> Iterator[tuple[str, int]]:
        code, _, words, place = copy
        values, first = self._values, place + self._layout.frame_locals // 8
        names = self._names(code, layouts.CODE_LOCAL_NAMES)
        for name, slot in zip(names, words[first : first + len(names)], strict=False):
            with contextlib.suppress(*TORN):
                if (address := slot & -2) and values.class_of(address).name == "cell":
                    address = values.interpreter.word(address + layouts.CELL_CONTENT)
                if address:
                    yield name, address

    def _names(self, code: Code, table: int) -> list[str]:
        values = self._values
        names = values.interpreter.word(code.start - self._layout.code_instructions + table)
        return [values.key(name) for name in values.sequence(names)]

    def _read_owner(self, address: int, kind: Class, place: Place, depth: int) -> None:
        attributes = self._values.attributes(address)
        fitting = (owner for owner in OWNERS if owner.base in kind.bases)
        if not (owner := next((owner for owner in fitting if owner.mark in attributes), None)):
            return
        if owner.name == "Optimizer":
            self.optimizers.add(address)
        if address not in self.found and len(self.found) >= _MOST_OWNERS:
            return
        settings = {"class": kind.name} | dict(self._settings_of(owner, attributes))
        known = self.found.get(address)
        if known and known.owner == owner.name and (known.variable or depth):
            self.found[address] = known._replace(settings=settings)
        elif depth or not place.code:
            self.found[address] = Found(owner.name, "", "", 0, settings)
        else:
            line = self._line_that_assigns(place, place.code)
            file = place.code.file if line else ""
            self.found[address] = Found(owner.name, place.name, file, line, settings)

    def _settings_of(
        self, owner: Owner, attributes: dict[str, int]
    ) -> Iterator[tuple[str, Scalar]]:
        values = self._values
        for entry in owner.settings.split():
            name, _, path = entry.rpartition("=")
            first, *rest = path.split(".")
            with contextlib.suppress(KeyError, *TORN):
                address = attributes[first]
                for part in rest:
                    if part.isdigit():
                        address = values.sequence(address, 1)[0]
                    else:
                        address = (values.items(address) or values.attributes(address))[part]
                yield name or path.rpartition(".")[2], self._describe(address)
        with contextlib.suppress(KeyError, *TORN):
            parameters = values.sequence(attributes["_module_parameters"])
            yield "parameter_bytes", sum(map(self._tensors.float_bytes, parameters))
        with contextlib.suppress(KeyError, *TORN):
            made = map(values.class_at, values.sequence(attributes["dataclass_types"]))
            yield "makes_training_arguments", any("TrainingArguments" in k.bases for k in made)
        with contextlib.suppress(KeyError, *TORN):
            if "_comm_hooks" in attributes and not values.size(attributes["_comm_hooks"]):
                yield "comm_hook", None
            dataset = attributes["dataset"]
            yield "iterable", "IterableDataset" in values.class_of(dataset).bases
            if (length := length_of(values, self._tensors, dataset)) is not None:
                yield "dataset_length", length

    def _describe(self, address: int) -> Scalar:
        values = self._values
        kind = values.class_of(address)
        if "Enum" in kind.bases and "str" not in kind.bases:
            return values.string(values.attributes(address)["_name_"])
        if kind.name == "function":
            return values.string(values.interpreter.word(address + _FUNCTION_NAME))
        if kind.name == "torch.dtype":
            return values.c_string(address + _DTYPE_NAME)
        try:
            value = values.scalar(address)
        except TypeError:
            return kind.name
        if isinstance(value, str) and len(value) > _LONGEST_TEXT:
            return kind.name
        return value

    def _line_that_assigns(self, place: Place, code: Code) -> int:
        """0 unless just one line of the code does."""
        values = self._values
        names = self._names(
            code, layouts.CODE_NAMES if place.is_global else layouts.CODE_LOCAL_NAMES
        )
        if place.name not in names:
            return 0
        wanted = (place.is_global, names.index(place.name))
        content = values.interpreter.read(code.start, code.end - code.start)
        units = []
        for instruction in decode(values.version, content):
            if instruction.kind in STORES:
                variable = stored_by(instruction)
                if (variable.kind == opcodes.STORE_GLOBAL, variable.number) == wanted:
                    units.append(instruction.at)
        if len(units) != 1:
            return 0
        return line_at(values.content(code.line_table), code.first_line, units[0])
