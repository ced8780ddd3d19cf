"""Reads how many updates an optimizer has made. Any read may raise one of `TORN`.

Most optimizers keep the number, as `step`, in each parameter's state or in their groups. `SGD`
keeps none, but writes to each parameter once in a step, and PyTorch counts the writes to a tensor.
"""

import struct
from statistics import median_high
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.tensors import Tensors, is_tensor

# Some parameters are frozen, or used only now and then. So this many are looked at.
_SAMPLED = 8
_HEAD = struct.Struct("=QQ")  # an object's references, and its class
# A freed object has 0 there, or the address of the next free block.
_MOST_REFERENCES = 1 << 20


class Updates(NamedTuple):
    number: int
    # Whether it is the optimizer's own count. A count of writes may include some from before.
    own: bool


class Gone(Exception):
    """The optimizer has been freed."""


class UpdateReader:
    def __init__(self, values: Values, tensors: Tensors, optimizer: int, scaled: bool) -> None:
        """`scaled` says whether the job has a `GradScaler` that is on."""
        self._values, self._tensors, self._optimizer = values, tensors, optimizer
        self._class = values.class_of(optimizer)
        self._scaled = scaled
        self._holder = 0  # the dictionary that has `step`
        self._writes_per_step = 1
        self._parameter = 0  # one of those whose writes are counted
        self._first_versions: dict[int, int] = {}  # by the address of each parameter's count

    def read(self) -> Updates | None:
        """`None` before it has any state, and for good if it keeps no count. Raises `Gone`."""
        references, kind = _HEAD.unpack(self._values.interpreter.read(self._optimizer, _HEAD.size))
        if kind != self._class.address or not 0 < references < _MOST_REFERENCES:
            raise Gone
        if self._first_versions:
            # The next fold's optimizer can have the same address, but not the same parameters.
            first, self._first_versions = self._first_versions, {}
            if self._tensors.version_address(self._parameter) not in first:
                return None
            self._first_versions = first
            return self._parameter_writes()
        if self._holder and (updates := self._step_in(self._holder)):
            return updates
        self._holder = 0
        return None

    def search(self) -> None:
        """Find where the count is kept. `load_state_dict` moves it."""
        if self._first_versions:
            return
        values, tensors = self._values, self._tensors
        values.forget()
        attributes = values.attributes(self._optimizer)
        if "param_groups" not in attributes or "state" not in attributes:
            return
        groups = values.sequence(attributes["param_groups"], _SAMPLED)
        settings = [values.items(group) for group in groups]
        listed = [
            parameter
            for group in settings
            if "params" in group
            for parameter in values.sequence(group["params"])
        ]
        parameters = _some(listed)
        for parameter in parameters:
            if not tensors.layout:
                tensors.tensor(parameter)  # a count has too few dimensions to show the layout
        fused = any("fused" in group and values.scalar(group["fused"]) for group in settings)
        # With a scaler, a fused optimizer adds 1, and then subtracts 1 or 0 as the step overflowed.
        self._writes_per_step = 2 if fused and self._scaled else 1
        holders = [*_some(values.dictionary_values(attributes["state"])), *groups]
        counts = {holder: updates for holder in holders if (updates := self._step_in(holder))}
        if counts:
            self._holder = max(counts, key=lambda holder: counts[holder].number)
        elif self._class.name == "SGD":
            self._parameter = parameters[0]
            places = [tensors.version_address(parameter) for parameter in parameters]
            self._first_versions = {place: tensors.version_at(place) for place in places}

    def _step_in(self, holder: int) -> Updates | None:
        values, tensors = self._values, self._tensors
        if not (step := values.items(holder).get("step")):
            return None
        if not is_tensor(values.class_of(step)):
            number = values.count(step)
            return None if number is None else Updates(number, own=True)
        if (number := tensors.whole_number(step)) is not None:
            return Updates(number, own=True)
        # A GPU's memory cannot be read, but the count of writes to it is on the host.
        writes = tensors.version_at(tensors.version_address(step))
        return Updates(writes // self._writes_per_step, own=False)

    def _parameter_writes(self) -> Updates:
        """By the median, as the job may itself write to a few, such as an embedding's rows."""
        first = self._first_versions
        writes = [self._tensors.version_at(place) - version for place, version in first.items()]
        since_first = median_high([count for count in writes if count] or [0])
        return Updates(max(first.values()) + since_first, own=False)


def _some(addresses: list[int]) -> list[int]:
    """Evenly spread from the last, since a model's head is trained even if its body is not."""
    return addresses[:: -(len(addresses) // _SAMPLED + 1)]
