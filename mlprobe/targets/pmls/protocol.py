"""The messages between workers and servers, and which server holds which row."""

import struct
from dataclasses import dataclass

import numpy as np
import zmq

HEADER = struct.Struct("<qq")
# 256 KiB of float32: rows this long cost little in Python for each byte they carry.
MAX_ROW_LENGTH = 65536

RowsByKey = dict[int, np.ndarray]


@dataclass(frozen=True)
class Message:
    """From a worker: the increments it made before `clock`. Clock 0 only announces the worker.

    From a server: rows that hold every worker's increments from before `clock`, and the
    receiver's own from before `acknowledged`.
    """

    clock: int
    rows: RowsByKey
    acknowledged: int = 0


def send(socket: zmq.Socket, message: Message, to: bytes | None = None) -> None:
    """Never blocks. ZeroMQ's thread sends the rows in place, so they must not change afterwards."""
    keys = np.array(list(message.rows), "<i8")
    header = HEADER.pack(message.clock, message.acknowledged) + keys.tobytes()
    frames: list[bytes | memoryview] = [header, *(row.data for row in message.rows.values())]
    socket.send_multipart([to, *frames] if to else frames, copy=False)


def decode(frames: list[zmq.Frame]) -> Message:
    header, *rows = frames
    clock, acknowledged = HEADER.unpack_from(header.buffer)
    keys = np.frombuffer(header.buffer, "<i8", offset=HEADER.size).tolist()
    values = [np.frombuffer(row.buffer, np.float32) for row in rows]
    return Message(clock, dict(zip(keys, values, strict=True)), acknowledged)


def open_socket(kind: int) -> zmq.Socket:
    socket: zmq.Socket = zmq.Context.instance().socket(kind)
    # At its high-water mark ZeroMQ blocks or drops. The staleness bound limits the queues instead.
    socket.set_hwm(0)
    return socket


def server_of(key: int, servers: int) -> int:
    return key % servers


def split(flat: np.ndarray, servers: int) -> RowsByKey:
    """Views of a vector as rows of about equal length, the same number for each server."""
    count = servers * -(-len(flat) // (servers * MAX_ROW_LENGTH))
    length = -(-len(flat) // count)
    return {key: flat[key * length : (key + 1) * length] for key in range(count)}
