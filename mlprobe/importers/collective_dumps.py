"""Reads the dumps of PyTorch's Flight Recorder: each rank's latest collective calls."""

import io
import pickle
import re
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from mlprobe.errors import MlprobeError
from mlprobe.units import size

# The default of 2,000 calls, each with its stack, takes some tens of MB as JSON.
MOST_BYTES = 250_000_000
_HEAD_BYTES = 1 << 16
_PICKLED = b"\x80"
# A profiler's trace has a `pg_config` too, but only as JSON.
_IN_PICKLE = re.compile(rb"pg_config|collective_seq_id")
_IN_JSON = re.compile(rb'"(pg_status|collective_seq_id)"\s*:')
# PyTorch puts the rank after a prefix, and nowhere in the file.
_NAME = re.compile(r"(?P<prefix>.*?)(?P<rank>\d+)(\.json|\.pkl|\.pickle)?", re.IGNORECASE)


class Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class Call(msgspec.Struct):
    process_group: tuple[str, str]  # its name, which all ranks share, and its description
    collective_seq_id: int
    profiling_name: str
    state: str
    # Gloo's calls never change their state. They are retired when they end, also by a timeout.
    retired: bool = False
    is_p2p: bool = False
    # A pickle can repeat one long list in every call, so these are read only where needed.
    input_sizes: Any = None
    frames: Any = None

    @property
    def group(self) -> str:
        return self.process_group[0]

    @property
    def operation(self) -> str:
        return self.profiling_name.rpartition(":")[2].lstrip("_")

    @property
    def is_over(self) -> bool:
        return self.state == "completed" or self.retired


class _Group(msgspec.Struct):
    ranks: str | list[int] = ""


class _File(msgspec.Struct):
    pg_config: dict[str, _Group]
    entries: list[Call] = []


class Dump(msgspec.Struct):
    rank: int
    members: dict[str, list[int]]  # of each group, by its name
    # Oldest first. Of those that are over, only the last of each group.
    calls: list[Call]


class _PlainData(pickle.Unpickler):
    """A pickle can run code only through a name that it imports."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and a dump holds only data")


def is_dump(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    if head.startswith(_PICKLED):
        return bool(_IN_PICKLE.search(head))
    return head.lstrip().startswith(b"{") and bool(_IN_JSON.search(head))


def dumps_among(files: list[Path]) -> list[Path]:
    """With their namesakes, since a rank that is killed as it writes leaves an empty file."""
    numbered = {path: match for path in files if (match := _NAME.fullmatch(path.name))}
    prefixes = {match["prefix"] for path, match in numbered.items() if is_dump(path)}
    return [path for path, match in numbered.items() if match["prefix"] in prefixes]


def read_dump(path: Path) -> Dump:
    if not (name := _NAME.fullmatch(path.name)):
        raise MlprobeError(f"{path} does not end in its rank, as in nccl_trace_rank_3. Rename it.")
    try:
        file = _decoded(path)
        members = {group: _ranks(config.ranks) for group, config in file.pg_config.items()}
        calls = [_with_details(call) for call in _latest(file.entries)]
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}") from None
    except MlprobeError:
        raise
    except Exception as error:  # a damaged pickle may raise anything
        raise MlprobeError(f"{path} is cut short, or is no whole dump: {error}") from None
    return Dump(int(name["rank"]), members, calls)


def _decoded(path: Path) -> _File:
    if (length := path.stat().st_size) > MOST_BYTES:
        raise MlprobeError(
            f"{path} has {size(length)}, and a dump may have {size(MOST_BYTES)}."
            " Lower TORCH_FR_BUFFER_SIZE."
        )
    if not (content := path.read_bytes()):
        raise MlprobeError(f"{path} is empty. Its rank was ended before it could write.")
    if content.startswith(_PICKLED):
        return msgspec.convert(_PlainData(io.BytesIO(content)).load(), _File)
    return msgspec.json.decode(content, type=_File)


def _ranks(listed: str | list[int]) -> list[int]:
    return [*map(int, re.findall(r"\d+", listed))] if isinstance(listed, str) else listed


def _latest(calls: list[Call]) -> list[Call]:
    last = {(call.group, call.is_p2p): call for call in calls if call.is_over}
    return [call for call in calls if not call.is_over or last[call.group, call.is_p2p] is call]


def _with_details(call: Call) -> Call:
    return msgspec.structs.replace(
        call,
        input_sizes=msgspec.convert(call.input_sizes or [], list[list[int]]),
        frames=msgspec.convert(call.frames or [], list[Frame]),
    )
