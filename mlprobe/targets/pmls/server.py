"""One shard of the table. It applies increments on arrival, and pushes rows as clocks advance."""

import zmq

from mlprobe.targets import model
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.pmls import protocol
from mlprobe.targets.pmls.protocol import Message, RowsByKey


class Shard:
    def __init__(self, address: str, rows: RowsByKey, workers: int) -> None:
        self._socket = protocol.open_socket(zmq.ROUTER)
        self._socket.bind(f"tcp://{address}")
        self._rows = rows
        self._workers = workers
        self._changed = set(rows)
        self._clocks: dict[bytes, int] = {}
        self._pushed_clock = -1

    def serve(self) -> None:
        while True:
            self.apply(*self.receive())
            slowest = min(self._clocks.values())
            if len(self._clocks) == self._workers and slowest > self._pushed_clock:
                self.push(slowest)

    def receive(self) -> tuple[bytes, Message]:
        worker, *frames = self._socket.recv_multipart(copy=False)
        return worker.bytes, protocol.decode(frames)

    def apply(self, worker: bytes, message: Message) -> None:
        for key, increment in message.rows.items():
            self._rows[key] += increment
        self._changed.update(message.rows)
        self._clocks[worker] = message.clock

    def push(self, clock: int) -> None:
        snapshot = {key: self._rows[key].copy() for key in self._changed}
        for worker, acknowledged in self._clocks.items():
            protocol.send(self._socket, Message(clock, snapshot, acknowledged), to=worker)
        self._changed.clear()
        self._pushed_clock = clock


def main() -> None:
    assignment = Assignment.from_environment()
    servers = assignment.addresses["server"]
    table = protocol.split(model.initial(assignment.work), len(servers))
    rows = {
        key: row.copy()
        for key, row in table.items()
        if protocol.server_of(key, len(servers)) == assignment.index
    }
    Shard(servers[assignment.index], rows, assignment.work.workers).serve()


if __name__ == "__main__":
    main()
