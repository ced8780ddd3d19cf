"""Two facts that need a glimpse of tensors' numbers. None of the numbers is kept."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator

from mlprobe.agents.sensors.python.cpython.interpreter import TORN
from mlprobe.agents.sensors.torch.modules import Module, Modules
from mlprobe.agents.sensors.torch.tensors import Shape, Tensor, Tensors

_PRODUCTS = ("matmul", "mm", "linear")
# A smaller matrix gains nothing from a sparse form.
_FEWEST_ELEMENTS = 1 << 18
_LOOKS_AT_A_SHAPE, _MOST_SHAPES = 3, 64
_MOST_WATCHED = 256
_LAYERS = frozenset({"Linear", "_ConvNd"})
# Each look at the weights is followed by a longer gap than the last.
_FIRST_GAP_US, _LONGEST_GAP_US, _GAP_GROWTH = 1_000_000, 120_000_000, 3


class Zeros:
    """Counts the zeros at a few places in the large matrices that are multiplied."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._looks: Counter[Shape] = Counter()
        self.seen: list[tuple[Shape, int, int]] = []  # with the numbers read, and the zeros

    def look(self, operator: str, operands: list[tuple[int, Tensor]]) -> None:
        """`operands` are addresses, each with what was read there. Raises one of `TORN`."""
        if operator not in _PRODUCTS or len(self._looks) >= _MOST_SHAPES:
            return
        for operand, tensor in operands[: 1 if operator == "linear" else 2]:
            if tensor.dtype != "float32" or len(tensor.shape) != 2:
                continue
            is_large = math.prod(tensor.shape) >= _FEWEST_ELEMENTS
            if is_large and self._looks[tensor.shape] < _LOOKS_AT_A_SHAPE:
                self._looks[tensor.shape] += 1
                if numbers := memoryview(self._tensors.glimpse(operand)).cast("I").tolist():
                    self.seen.append((tensor.shape, len(numbers), numbers.count(0)))


class StillWeights:
    """Tells the layers whose weights stay as they are while those of others are updated."""

    def __init__(self, tensors: Tensors, modules: Modules) -> None:
        self._tensors, self._modules = tensors, modules
        self._states: dict[Module, int] = {}  # of those that have not been seen to change
        self._changed: set[Module] = set()
        self._told: set[Module] = set()
        self._due_us, self._gap_us = 0, _FIRST_GAP_US
        self.in_training: set[int] = set()  # the models seen in a backward pass since the last look

    def news(self, t_us: int) -> Iterator[tuple[Module, bool]]:
        """Each layer that is found to have changed, or so far to be still."""
        if t_us < self._due_us or not self.in_training:
            return
        self._due_us = t_us + self._gap_us
        self._gap_us = min(self._gap_us * _GAP_GROWTH, _LONGEST_GAP_US)
        before, self._states = self._states, dict(self._read_states())
        changed = {m for m, state in self._states.items() if before.get(m, state) != state}
        self._changed = (self._changed | changed) & self._modules.weights.keys()
        self._told &= self._modules.weights.keys()
        yield from ((module, False) for module in changed)
        if self._changed:
            same = (before.keys() & self._states.keys()) - changed - self._told
            still = {module for module in same if module.root in self.in_training}
            self._told |= still
            yield from ((module, True) for module in still)
        self.in_training = set()

    def _read_states(self) -> Iterator[tuple[Module, int]]:
        watched = [
            (module, weight)
            for module, weight in self._modules.weights.items()
            if module.kind.bases & _LAYERS and module not in self._changed
        ]
        for module, weight in watched[:_MOST_WATCHED]:
            with contextlib.suppress(*TORN):
                # A write through `.data` is not counted, and one of a few rows may not be glimpsed.
                if numbers := self._tensors.glimpse(weight):
                    writes = self._tensors.version_at(self._tensors.version_address(weight))
                    yield module, hash((writes, numbers))
