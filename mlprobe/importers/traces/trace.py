"""One trace as columns: 24 bytes for each event that matters."""

import re
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mlprobe.errors import MlprobeError, printable
from mlprobe.importers.traces.collectives import Collective, collective_of
from mlprobe.importers.traces.kinds import ON_GPU, EventKind, kind_of
from mlprobe.importers.traces.stream import SHORTER, Event, Stream
from mlprobe.recording.masking.files import mask_file
from mlprobe.recording.masking.labels import mask_credentials, mask_message

MOST_EVENTS = 40_000_000
MOST_NAMES = 300_000
# Templates make kernels' names thousands of characters long. They differ well before this.
_NAME_LENGTH = 500
# Later than any clock reads, and longer than any trace: what lies past them is damage.
_LATEST_US, _LONGEST_US = 1e16, 1e11
_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])rank[-_]?(\d{1,6})(?!\d)")
_DESCRIBED = (EventKind.COLLECTIVE_KERNEL, EventKind.COLLECTIVE, EventKind.ENQUEUE)


class NotPyTorch(MlprobeError):
    """Many tools write this format, mlprobe's own export among them."""


class Label(NamedTuple):
    """What many events have in common."""

    kind: EventKind
    name: str
    pid: int | str | None  # the GPU's number, for an event on one
    tid: int | str | None
    collective: Collective | None = None


@dataclass(frozen=True)
class Source:
    """What a trace says of itself."""

    path: Path
    rank: int | None
    world_size: int | None
    host: str | None
    pid: int | None
    backend: str
    has_subgroups: bool
    has_gpus: bool
    lacks_bfloat16: bool
    origin_s: float  # of its events' times: since 1970, where the trace says
    complete: bool
    damaged: int


@dataclass(frozen=True)
class Trace:
    source: Source
    labels: list[Label]
    label: NDArray[np.uint32]
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    correlation: NDArray[np.uint32]  # ties a kernel to its launch; otherwise 0


class _Link(msgspec.Struct, gc=False):
    device: int | None = None
    correlation: int = 0


_LINK = msgspec.json.Decoder(_Link, strict=False)
_ARGS = msgspec.json.Decoder(dict[str, Any])


def read_trace(path: Path) -> Trace:
    columns = _Columns(path)
    try:
        with path.open("rb") as file:
            stream = Stream(path, file)
            for events in stream.events():
                columns.add(events)
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}") from None
    if not columns.label:
        if not stream.complete:
            raise MlprobeError(f"{path} ends before its first event. Export or copy it again.")
        raise NotPyTorch(
            f"{path} has no operator or kernel of PyTorch's. It is another tool's trace, or the"
            " profiler's schedule never became active."
        )
    columns.drop_strays()
    return Trace(_source(path, stream, columns), list(columns.labels), *columns.arrays())


class _Columns:
    def __init__(self, path: Path) -> None:
        self.labels: dict[Label, int] = {}
        self.label, self.correlation = array("I"), array("I")
        self.start_s, self.end_s = array("d"), array("d")
        self.origin_us: float | None = None
        self.damaged = 0
        self._path, self._seen = path, 0
        self._known: dict[tuple[object, ...], tuple[Label, int] | None] = {}
        self._known_length = 0

    def add(self, events: list[Event]) -> None:
        known = self._known
        for event in events:
            # The methods' names hold addresses, so there is no end to them.
            if event.ph != "X" or event.name.startswith("<built-in method"):
                continue
            key = (event.cat, event.name, event.pid, event.tid)
            found = known[key] if key in known else self._learn(key, event)
            if not found:
                continue
            start_us, length_us = event.ts, event.dur
            if start_us is None or length_us is None or not abs(start_us) < _LATEST_US:
                self.damaged += 1
                continue
            if self.origin_us is None:
                self.origin_us = start_us
            if not 0 <= length_us < _LONGEST_US:
                self.damaged += length_us != -1  # which marks one that was still open at the end
                continue
            (label, number), correlation = found, 0
            if label.kind <= EventKind.COPY_CALL or label.kind in _DESCRIBED:
                number, correlation = self._detailed(label, number, event)
            start_us -= self.origin_us
            self.label.append(number)
            self.start_s.append(start_us / 1e6)
            self.end_s.append((start_us + length_us) / 1e6)
            self.correlation.append(correlation)
        self._seen += len(events)
        if self._seen > MOST_EVENTS or len(self.labels) > MOST_NAMES:
            raise MlprobeError(
                f"{self._path} is over the limit of {MOST_EVENTS:,} events, or of {MOST_NAMES:,}"
                f" different names. {SHORTER}"
            )

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
        label, correlation = np.asarray(self.label), np.asarray(self.correlation)
        return label, np.asarray(self.start_s), np.asarray(self.end_s), correlation

    def drop_strays(self) -> None:
        """Kineto writes 0 for a time that it lost, which would stretch the trace over months."""
        starts = np.asarray(self.start_s)
        usual_s = np.quantile(starts[:: len(starts) // 1000 + 1], 0.5, method="higher")
        kept = (usual_s - _LONGEST_US / 1e6 < starts) & (starts < usual_s + _LONGEST_US / 1e6)
        if not kept.all():
            self.damaged += int((~kept).sum())
            for column in ("label", "start_s", "end_s", "correlation"):
                whole = getattr(self, column)
                setattr(self, column, array(whole.typecode, np.asarray(whole)[kept].tobytes()))

    def _learn(self, key: tuple[object, ...], event: Event) -> tuple[Label, int] | None:
        self._known_length += len(event.name) + 200  # about what an entry itself takes
        if self._known_length > 50 * 10**6:
            self._known.clear()
            self._known_length = 0
        # Before Kineto, events had no category.
        category = "cpu_op" if event.pid == "CPU functions" else event.cat or ""
        name, found = printable(event.name[: 4 * _NAME_LENGTH]), None
        if kind := kind_of(category, name[:_NAME_LENGTH]):
            label = Label(kind, _masked(kind, name)[:_NAME_LENGTH], event.pid, event.tid)
            found = label, self._number(label)
        self._known[key] = found
        return found

    def _number(self, label: Label) -> int:
        return self.labels.setdefault(label, len(self.labels))

    def _detailed(self, label: Label, number: int, event: Event) -> tuple[int, int]:
        """Its label and correlation, once its arguments are read."""
        try:
            link = _LINK.decode(event.args)
            args = _ARGS.decode(event.args) if label.kind in _DESCRIBED else None
        except msgspec.DecodeError:
            link, args = _Link(), {} if label.kind in _DESCRIBED else None
        if link.device is not None and link.device != label.pid and label.kind in ON_GPU:
            number = self._number(label := label._replace(pid=link.device))
        if args is not None:
            number = self._number(label._replace(collective=collective_of(label.name, args)))
        return number, link.correlation & 0xFFFFFFFF


def _masked(kind: EventKind, name: str) -> str:
    """A name may be the user's own text, from `record_function`, or hold the path of a file."""
    if kind in ON_GPU:
        return name
    if kind is EventKind.FUNCTION:
        file, bracket, rest = name.rpartition("(")
        return mask_file(file) + bracket + rest
    if kind is EventKind.MODULE:  # PyTorch numbers the instances of each class
        return re.sub(r"_\d+$", "", name)
    if kind in (EventKind.ANNOTATION, EventKind.INPUT):
        return mask_message(name)
    return mask_credentials(name)  # early versions list annotations among the operators


def _source(path: Path, stream: Stream, columns: _Columns) -> Source:
    header = stream.header
    info = _typed(header.get("distributedInfo"), dict) or {}
    rank, world_size = _count(info.get("rank")), _count(info.get("world_size"))
    if rank is None and (named := _RANK_IN_NAME.search(path.name)):
        rank = int(named[1])
    groups = [group for group in _typed(info.get("pg_config"), list) or [] if type(group) is dict]
    gpus = [gpu for gpu in _typed(header.get("deviceProperties"), list) or [] if type(gpu) is dict]
    pids = (_count(label.pid) for label in columns.labels if label.kind not in ON_GPU)
    host = _typed(header.get("host_name"), str)
    base_s = (_count(header.get("baseTimeNanoseconds")) or 0) / 1e9
    own_s = (columns.origin_us or 0) / 1e6
    return Source(
        path=path,
        rank=rank,
        world_size=world_size,
        host=printable(host[:_NAME_LENGTH]) if host else None,
        pid=next(filter(None, pids), None),
        backend=str(info.get("backend", "")),
        has_subgroups=any(group.get("pg_size", world_size) != world_size for group in groups),
        has_gpus=bool(header.get("deviceProperties")),
        lacks_bfloat16=any((_count(gpu.get("computeMajor")) or 8) < 8 for gpu in gpus),
        # Times that count from 1970 already need no base.
        origin_s=own_s if own_s > base_s else base_s + own_s,
        complete=stream.complete,
        damaged=stream.damaged + columns.damaged,
    )


def _typed(value: Any, wanted: type) -> Any:
    return value if isinstance(value, wanted) else None


def _count(value: Any) -> int | None:
    spelled = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return int(spelled) if re.fullmatch(r"[0-9]{1,19}", spelled) and int(spelled) < 2**63 else None
