"""Reads the size of the batch that a model is called on. Any read may raise one of `TORN`."""

from mlprobe.agents.sensors.python.cpython.frames import FrameCopy, has_moved
from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.modules import Modules
from mlprobe.agents.sensors.torch.tensors import Tensor, Tensors, is_tensor

# Unless `batch_first` is set, these take the sequence first and the batch second.
_SEQUENCE_MODULES = frozenset({"RNNBase", "MultiheadAttention"})
_MOST_ARGUMENTS, _DEEPEST, _MOST_MODELS = 8, 2, 256
# Readings come ever more seldom: after this part of the time since the first.
_SHORTEST_GAP_US, _GAP_AGE_PART, _LONGEST_GAP_US = 50_000, 0.02, 10_000_000


class Batches:
    def __init__(self, values: Values, tensors: Tensors, modules: Modules) -> None:
        self._values, self._tensors, self._modules = values, tensors, modules
        self._first_local = values.interpreter.layout.frame_locals // 8
        # By model: which dimension of its input is the batch, once that is known.
        self._dimensions: dict[int, int | None] = {}
        self._first_us = self._due_us = 0
        self.seen: list[tuple[int, int]] = []  # times and sizes, until the sensor takes them

    def look(self, calls: list[FrameCopy], t_us: int) -> None:
        """`calls` are the frames that call a module in training, outermost first."""
        if t_us < self._due_us:
            return
        model = self._local(calls[0], 0)
        if model not in self._modules.known or "_Loss" in self._values.class_of(model).bases:
            return
        if model not in self._dimensions:
            if len(self._dimensions) >= _MOST_MODELS:
                self._dimensions.clear()
            parts = self._modules.beside(model)
            is_plain = not any(self._takes_sequence_first(part) for part in parts)
            self._dimensions[model] = 0 if is_plain else None
        if self._dimensions[model] is None:
            self._dimensions[model] = self._dimension_by_sequence(calls)
        if (dimension := self._dimensions[model]) is None:
            return
        self._first_us = self._first_us or t_us
        gap_us = (t_us - self._first_us) * _GAP_AGE_PART
        self._due_us = t_us + int(min(max(gap_us, _SHORTEST_GAP_US), _LONGEST_GAP_US))
        batch = self._input(calls[0])
        # A quick call may have ended meanwhile. The second reading is far quicker.
        if has_moved(self._values.interpreter, calls[0]) or self._input(calls[0]) != batch:
            self._due_us = t_us
        # A row of floats is one sample's features.
        elif batch and (len(batch.shape) > 1 or "int" in batch.dtype):
            self.seen.append((t_us, batch.shape[dimension]))

    def _takes_sequence_first(self, module: int) -> bool:
        if self._modules.known[module].kind.bases.isdisjoint(_SEQUENCE_MODULES):
            return False
        flag = self._values.attribute(module, "batch_first")
        return not (flag and self._values.scalar(flag))

    def _dimension_by_sequence(self, calls: list[FrameCopy]) -> int | None:
        """The model may transpose its input, so the module that takes the sequence decides."""
        for call in calls:
            module = self._local(call, 0)
            if module in self._modules.known and self._takes_sequence_first(module):
                batch, sequence = self._input(calls[0]), self._input(call)
                if batch and sequence and len(sequence.shape) == 3:
                    size = sequence.shape[1]
                    return batch.shape.index(size) if size in batch.shape[:2] else None
        return None

    def _input(self, call: FrameCopy) -> Tensor | None:
        """The first tensor among a call's arguments."""
        values = self._values
        values.forget()
        arguments = values.sequence(self._local(call, 1), _MOST_ARGUMENTS)
        return self._first_tensor([*arguments, self._local(call, 2)], _DEEPEST)

    def _first_tensor(self, addresses: list[int], depth: int) -> Tensor | None:
        values = self._values
        for address in addresses[:_MOST_ARGUMENTS]:
            if is_tensor(values.class_of(address)):
                return self._tensors.tensor(address)
            if not depth:
                continue
            if self._are_samples(items := values.sequence(address, _MOST_ARGUMENTS)):
                return None
            held = items or list(values.items(address).values())
            if found := self._first_tensor(held, depth - 1):
                return found
        return None

    def _are_samples(self, items: list[int]) -> bool:
        """A list of like tensors may be a batch itself, as a detector's images are."""
        if not items or not all(is_tensor(self._values.class_of(item)) for item in items):
            return False
        tensors = [self._tensors.tensor(item) for item in items]
        return len({(len(tensor.shape), tensor.dtype) for tensor in tensors}) == 1

    def _local(self, copy: FrameCopy, number: int) -> int:
        return int(copy[2][copy[3] + self._first_local + number]) & -2
