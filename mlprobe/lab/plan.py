"""What a lab is to look like."""

import json
import os
import re
from dataclasses import asdict, dataclass, field

from mlprobe.errors import MlprobeError

MOST_NODES = 250
INTERFACE = "eth0"
MASTER_PORT = 29500
_RATE = re.compile(r"(\d+\.?\d*|\.\d+) ?([kmg]?)(?:bits?(?:/s)?|bps|b/s)", re.IGNORECASE)
_SLOWEST, _FASTEST = 10_000, 1_000_000_000_000


@dataclass
class Plan:
    nodes: int
    bits_per_s: int | None
    command: list[str]
    folder: str
    # The lab is its nodes' launcher, and gives them an id as any other would.
    job_id: str = field(default_factory=lambda: f"lab-{os.urandom(6).hex()}")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        return cls(**json.loads(text))


def host_name(rank: int) -> str:
    return f"node{rank}"


def address(rank: int) -> str:
    return f"10.77.0.{rank + 1}"


def address6(rank: int) -> str:
    return f"fd77::{rank + 1}"


def parse_bandwidth(text: str) -> int | None:
    """Bits a second, or `None` for no limit."""
    text = text.strip()
    if text.lower() == "unlimited":
        return None
    match = _RATE.fullmatch(text)
    # MB/s is bytes to most people, and so is `mbps` to tc. Guessing would be wrong eightfold.
    if not match or re.search(r"B(ps|/s)$", text):
        raise MlprobeError(
            f"cannot read the bandwidth {text!r}. Give bits a second, like 200mbit or 2.5gbit."
        )
    rate = round(float(match[1]) * 1000 ** " kmg".index(match[2].lower() or " "))
    if not _SLOWEST <= rate <= _FASTEST:
        raise MlprobeError(f"the bandwidth must be between 10kbit and 1000gbit, not {text}.")
    return rate
