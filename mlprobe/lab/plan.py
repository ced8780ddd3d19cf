"""What a lab is to look like."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from mlprobe.errors import MlprobeError
from mlprobe.importers.quantities import rate_unit

MOST_NODES = 250
MASTER_PORT = 29500
_Value = TypeVar("_Value")
_NUMBER = r"(\d+\.?\d*|\.\d+)"
# MB/s is bytes to most people, and so is `mbps` to tc. Guessing would be wrong eightfold.
_IN_BITS = re.compile(rf"{_NUMBER} ?([a-zA-Z]?(?i:bits?(?:/s)?|bps|b/s))(?<!Bps)(?<!B/s)")
_SLOWEST, _FASTEST = 10_000, 1_000_000_000_000


@dataclass
class Plan:
    command: list[str]
    folder: str
    bits_per_s: list[list[int | None]]  # for each network, each node's speed
    cores: list[float | None]  # each node's limit
    delay_s: float = 0.0
    # The lab is its nodes' launcher, and gives them an id as any other would.
    job_id: str = field(default_factory=lambda: f"lab-{os.urandom(6).hex()}")
    settings: dict[str, Any] = field(default_factory=dict)  # for the agents
    loss: float = 0.0  # the share of packets that never reach a node

    @property
    def nodes(self) -> int:
        return len(self.cores)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        return cls(**json.loads(text))


def host_name(rank: int) -> str:
    return f"node{rank}"


def interface(network: int) -> str:
    return f"eth{network}"


def address(rank: int, network: int = 0) -> str:
    return f"10.77.{network}.{rank + 1}"


def address6(rank: int, network: int) -> str:
    return f"fd77:{network}::{rank + 1}"


def for_each_node(text: str, nodes: int, parse: Callable[[str], _Value]) -> list[_Value]:
    """One value for all nodes, or one for each with commas between."""
    values = text.split(",")
    if len(values) not in (1, nodes):
        raise MlprobeError(
            f"{text!r} has {len(values)} values. Give one, or one for each of {nodes} nodes."
        )
    return [parse(value) for value in values] * (nodes // len(values))


def parse_cores(text: str) -> float | None:
    if text.strip().lower() == "unlimited":
        return None
    # The kernel's smallest quota is a tenth of our period.
    if not re.fullmatch(_NUMBER, text.strip()) or not 0.1 <= float(text) <= 4096:
        raise MlprobeError(f"cannot read --cpus {text!r}. Give cores, from 0.1 up, like 0.5.")
    return float(text)


def parse_delay(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER} ?(us|ms|s)", text.strip().lower())
    seconds = float(match[1]) * {"us": 1e-6, "ms": 1e-3, "s": 1}[match[2]] if match else -1
    if not 0 <= seconds <= 1:
        raise MlprobeError(
            f"cannot read the delay {text!r}. Give up to 1s, with its unit, like 5ms."
        )
    return seconds


def parse_loss(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER} ?%", text.strip())
    if not match or float(match[1]) > 50:
        raise MlprobeError(
            f"cannot read the loss {text!r}. Give up to 50%, with its sign, like 1%."
        )
    return float(match[1]) / 100


def parse_bandwidth(text: str) -> int | None:
    """Bits a second, or `None` for no limit."""
    text = text.strip()
    if text.lower() == "unlimited":
        return None
    if not (match := _IN_BITS.fullmatch(text)) or not (unit := rate_unit(match[2])):
        raise MlprobeError(
            f"cannot read the bandwidth {text!r}. Give bits a second, like 200mbit or 2.5gbit."
        )
    rate = round(float(match[1]) * unit.scale)
    if not _SLOWEST <= rate <= _FASTEST:
        raise MlprobeError(f"the bandwidth must be between 10kbit and 1000gbit, not {text}.")
    return rate
