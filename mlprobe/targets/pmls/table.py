"""A worker's replica of the sharded table, under the stale-synchronous rule."""

from collections import deque

import numpy as np
import zmq

from mlprobe.targets.pmls import protocol
from mlprobe.targets.pmls.protocol import Message, RowsByKey


class Table:
    """A read at clock c holds all of this worker's increments, and every other worker's from
    before clock c - staleness. It blocks until that is so.
    """

    def __init__(self, servers: list[str], staleness: int) -> None:
        self._staleness = staleness
        self._clock = 0
        self._replica: RowsByKey = {}
        self._links = [_Link(address) for address in servers]
        self.synchronize()

    def get(self, key: int) -> np.ndarray:
        """The row, which the caller must not change."""
        self._pull(self._link(key), self._clock - self._staleness)
        return self._replica[key]

    def inc(self, key: int, increment: np.ndarray) -> None:
        """Add to a row. The table keeps `increment`, so the caller must not change it."""
        log = self._link(key).log
        log[key] = log[key] + increment if key in log else increment
        self._replica[key] = self._replica[key] + increment

    def clock(self) -> None:
        """End this step and push its increments. Never blocks."""
        self._clock += 1
        for link in self._links:
            message = Message(self._clock, link.log)
            protocol.send(link.socket, message)
            link.unacknowledged.append(message)
            link.log = {}

    def synchronize(self) -> None:
        """Wait until the replica holds every worker's increments from before this clock."""
        for link in self._links:
            self._pull(link, self._clock)

    def _link(self, key: int) -> "_Link":
        return self._links[protocol.server_of(key, len(self._links))]

    def _pull(self, link: "_Link", clock: int) -> None:
        """Take in the pushes that have arrived, and wait for more until they reach `clock`."""
        fresh: RowsByKey = {}
        while link.clock < clock or link.socket.poll(0):
            message = protocol.decode(link.socket.recv_multipart(copy=False))
            link.clock = message.clock
            while link.unacknowledged and link.unacknowledged[0].clock <= message.acknowledged:
                link.unacknowledged.popleft()
            fresh |= message.rows
        if fresh:
            self._replay(link, fresh)

    def _replay(self, link: "_Link", fresh: RowsByKey) -> None:
        """Install pushed rows, adding this worker's increments that the server had not seen."""
        for log in *(message.rows for message in link.unacknowledged), link.log:
            for key in log.keys() & fresh.keys():
                fresh[key] = fresh[key] + log[key]
        self._replica |= fresh


class _Link:
    """The connection to one server, and what is in flight on it."""

    def __init__(self, address: str) -> None:
        self.socket = protocol.open_socket(zmq.DEALER)
        self.socket.connect(f"tcp://{address}")
        self.clock = -1
        self.log: RowsByKey = {}
        self.unacknowledged: deque[Message] = deque()
        protocol.send(self.socket, Message(0, {}))
