"""Reads the stack samples in a Flight Recorder chunk while the JVM is still writing it.

The JDK's own `jfr` tool would start another JVM for every reading. A chunk describes its own
layout: a metadata event lists each type's fields, and constant pools hold what events refer to.
"""

import functools
import os
import re
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from mlprobe.agents.sensors.stack_table import Frame

_HEADER = struct.Struct(">4s4xQQQQQQQB3x")
_BEING_UPDATED = 255
_METADATA, _CONSTANTS = 0, 1
_SAMPLES = {"jdk.ExecutionSample": False, "jdk.NativeMethodSample": True}
_FIXED_SIZES = {"boolean": 1, "byte": 1, "float": 4, "double": 8}
_INTEGERS = {"char", "short", "int", "long"}
_VARINT = rb"[\x80-\xff]{0,8}+[\x00-\xff]"
# Nobody will edit these classes, and without their line numbers far more stacks are the same.
_LIBRARY = re.compile(r"(java|javax|jdk|sun|scala|io\.netty|py4j|org\.apache|org\.sparkproject)\.")
_GENERATED = re.compile(r"\$\$Lambda|^java\.lang\.invoke\.LambdaForm|Generated\w+Accessor")


class Sample(NamedTuple):
    unix_us: int
    tid: int
    native: bool  # in a native method, where the thread may be blocked
    frames: tuple[Frame, ...]


class _Field(NamedTuple):
    name: str
    type: int
    pooled: bool
    array: bool


class _Bytes:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def integer(self) -> int:
        value = 0
        for shift in range(0, 56, 7):
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        return value | self.take(1)[0] << 56

    def string(self) -> str:
        encoding = self.take(1)[0]
        size = self.integer() if encoding >= 2 else 0
        if encoding == 4:
            return "".join(chr(self.integer()) for _ in range(size))
        # 0 and 1 are null and empty. 2 is a pooled string, which only Java's own events use.
        return self.take(size).decode(errors="replace") if encoding in (3, 5) else ""


@functools.cache
def _varints(count: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:%s){%d}" % (_VARINT, count))


class Chunk:
    def __init__(self, path: Path) -> None:
        # The JVM deletes its chunks as it exits. An open one can still be read.
        self._fd = os.open(path, os.O_RDONLY)
        self.finished = False
        self._read_to = _HEADER.size
        self._metadata_at = 0
        self._names: dict[int, str] = {}
        self._fields: dict[int, list[_Field]] = {}
        self._pools: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        self._frames: dict[bytes, Frame | None] = {}
        self._frame_type = 0

    def close(self) -> None:
        os.close(self._fd)

    def new_samples(self) -> list[Sample]:
        header = os.pread(self._fd, _HEADER.size, 0)
        if len(header) < _HEADER.size or header != os.pread(self._fd, _HEADER.size, 0):
            return []
        _, size, _, metadata_at, start_ns, _, start_ticks, ticks_per_s, state = _HEADER.unpack(
            header
        )
        if state == _BEING_UPDATED or not metadata_at:
            return []
        self.finished = state == 0
        data = _Bytes(os.pread(self._fd, size - self._read_to, self._read_to))
        if metadata_at != self._metadata_at:
            data.at, self._metadata_at = metadata_at - self._read_to, metadata_at
            self._read_metadata(data)
        data.at, self._read_to = 0, size

        events = []
        while data.at < len(data.data):
            end = data.at + max(data.integer(), 1)
            kind = data.integer()
            if kind == _CONSTANTS:
                self._read_constants(data)
            elif (name := self._names.get(kind)) in _SAMPLES:
                events.append((self._value(data, kind), _SAMPLES[name]))
            data.at = end
        samples = []
        for event, native in events:
            thread = self._pools["java.lang.Thread"].get(event["sampledThread"])
            if thread and (frames := self._stack(event["stackTrace"])):
                since_us = (event["startTime"] - start_ticks) * 1_000_000 // ticks_per_s
                samples.append(
                    Sample(start_ns // 1000 + since_us, thread["osThreadId"], native, frames)
                )
        return samples

    def _read_metadata(self, data: _Bytes) -> None:
        for _ in ("size", "type", "start", "duration", "id"):
            data.integer()
        strings = [data.string() for _ in range(data.integer())]

        def element() -> tuple[str, dict[str, str]]:
            name = strings[data.integer()]
            pairs = [
                (strings[data.integer()], strings[data.integer()]) for _ in range(data.integer())
            ]
            attributes, children = dict(pairs), [element() for _ in range(data.integer())]
            if name == "class":
                self._names[int(attributes["id"])] = attributes["name"]
                self._fields[int(attributes["id"])] = [
                    _Field(f["name"], int(f["class"]), "constantPool" in f, "dimension" in f)
                    for kind, f in children
                    if kind == "field"
                ]
            return name, attributes

        element()
        self._frame_type = next(
            t for t, name in self._names.items() if name == "jdk.types.StackFrame"
        )

    def _read_constants(self, data: _Bytes) -> None:
        for _ in ("start", "duration", "previous"):
            data.integer()
        data.take(1)
        for _ in range(data.integer()):
            kind = data.integer()
            pool = self._pools[self._names[kind]]
            for _ in range(data.integer()):
                key = data.integer()
                pool[key] = self._value(data, kind)

    def _value(self, data: _Bytes, kind: int) -> Any:
        name = self._names[kind]
        if name in _INTEGERS:
            return data.integer()
        if name in _FIXED_SIZES:
            return data.take(_FIXED_SIZES[name])
        if name == "java.lang.String":
            return data.string()
        return {field.name: self._field(data, field) for field in self._fields[kind]}

    def _field(self, data: _Bytes, field: _Field) -> Any:
        count = data.integer() if field.array else 1
        if field.array and field.type == self._frame_type:
            # Frames are most of a chunk. They stay bytes, and each distinct one is decoded once.
            found = _varints(count * len(self._fields[field.type])).match(data.data, data.at)
            return data.take(len(found[0]) if found else 0)
        values = [
            data.integer() if field.pooled else self._value(data, field.type) for _ in range(count)
        ]
        return values if field.array else values[0]

    def _stack(self, key: int) -> tuple[Frame, ...]:
        if not (trace := self._pools["jdk.types.StackTrace"].get(key)):
            return ()
        frames = []
        for raw in _varints(len(self._fields[self._frame_type])).findall(trace["frames"]):
            if raw not in self._frames:
                try:
                    self._frames[raw] = self._frame(raw)
                except KeyError:  # its method is not written yet
                    continue
            frames.append(self._frames[raw])
        return tuple(filter(None, reversed(frames)))

    def _frame(self, raw: bytes) -> Frame | None:
        symbols = self._pools["jdk.types.Symbol"]
        frame = self._value(_Bytes(raw), self._frame_type)
        method = self._pools["jdk.types.Method"][frame["method"]]
        owner = symbols[self._pools["java.lang.Class"][method["type"]]["name"]]["string"].replace(
            "/", "."
        )
        if _GENERATED.search(owner):
            return None
        line = 0 if _LIBRARY.match(owner) or frame["lineNumber"] >= 1 << 31 else frame["lineNumber"]
        return Frame(
            f"{owner.rpartition('.')[2]}.{symbols[method['name']]['string']}", f"jvm:{owner}", line
        )
