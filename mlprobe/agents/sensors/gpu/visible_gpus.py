"""Which GPUs a process's CUDA_VISIBLE_DEVICES leaves it, by CUDA's own rules."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# CUDA reads an index as strtoul does, and ignores what follows it.
_INDEX = re.compile(r"[+-]?[0-9]{1,9}")
_UUID = ("GPU-", "MIG-")


class Identity(NamedTuple):
    gpu: int  # as the recording names it
    name: str
    model: str  # the name of its board
    board_uuid: str
    bus: tuple[int, ...]
    mig_uuid: str = ""
    mig_path: str = ""  # MIG-GPU-uuid/instance/compute, as drivers before 470 name it


def hides_all(environment: Mapping[str, str]) -> bool:
    """Whether it leaves no GPU on any machine, as an empty value and -1 do."""
    first = environment.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    index = _INDEX.match(first)
    return int(index[0]) < 0 if index else not first.startswith(_UUID)


def visible(environment: Mapping[str, str], devices: list[Identity]) -> list[int] | None:
    """In the order of CUDA's own numbers, or `None` if that cannot be told."""
    if hides_all(environment):
        return []
    devices = sorted(devices, key=lambda device: device.bus)
    buses = list(dict.fromkeys(device.bus for device in devices))
    # By default the fastest comes first, by a rule that is not published. Equals go by their bus.
    by_bus = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    in_order = by_bus or len({device.model for device in devices}) == 1
    if (value := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return [device.gpu for device in devices] if in_order else None
    found: list[int] = []
    for entry in map(str.strip, value.split(",")):
        if index := _INDEX.match(entry):
            if not in_order:
                return None
            named = [d for d in devices if buses.index(d.bus) == int(index[0])]
        else:
            named = _named_by_uuid(entry, devices)
        # An entry that names no GPU ends the list.
        if not named:
            break
        found += (device.gpu for device in named)
    # With no GPU left, or one named twice, CUDA finds none. A job that uses one all the same has
    # changed the variable since it started, or sees other GPUs than we do.
    return found if found and len(set(found)) == len(found) else None


def _named_by_uuid(entry: str, devices: list[Identity]) -> list[Identity]:
    """A prefix is enough, if only one GPU has it."""
    if entry.startswith("GPU-"):
        named = [device for device in devices if device.board_uuid.startswith(entry)]
        return named if len({device.bus for device in named}) == 1 else []
    named = [d for d in devices if d.mig_uuid.startswith(entry) or d.mig_path == entry]
    return named if entry.startswith("MIG-") and len(named) == 1 else []
