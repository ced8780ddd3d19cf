"""One agent's running totals. They need no analysis, and so no pandas."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from mlprobe.recording import staging
from mlprobe.recording.chunks import DAMAGE, TABLES_OF_CHUNK
from mlprobe.recording.endpoints import is_loopback
from mlprobe.recording.framing import CURRENT, expand
from mlprobe.recording.header import Header

_CELLS = msgspec.msgpack.Decoder(list)
# A poll takes about a second at most, however far behind it is.
_MOST_CHUNKS = 5000


def read_header(path: Path) -> Header | None:
    """Without reading the rest. `None` until the agent has written it."""
    try:
        with path.open("rb") as file:
            if file.read(len(CURRENT.first_line)) == CURRENT.first_line:
                return msgspec.msgpack.decode(expand(next(CURRENT.walk(file)).body), type=Header)
    except (OSError, StopIteration, *DAMAGE):
        pass
    return None


class Totals:
    """Each byte is read once, and nothing is kept of it but a byte for each flow."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: Header | None = None
        self.closed = self.behind = False
        self.end_us = 0
        # By whether the flow stays on the node.
        self.sent_bytes, self.received_bytes = [0, 0], [0, 0]
        self.used_bytes: int | None = None
        self.limit_bytes: int | None = None
        self.peak_used_bytes: int | None = None
        self._offset = len(CURRENT.first_line)
        self._loopback = bytearray()
        self._cpu_us: dict[int, int] = {}
        self._own_cpu_us = self._family_cpu_us = 0

    @property
    def cpu_s(self) -> float:
        """Children too brief to be seen count only in their parents' totals."""
        return max(self._own_cpu_us, self._family_cpu_us) / 1e6

    def poll(self) -> None:
        self.behind = False
        try:
            with staging.current(self.path).open("rb") as file:
                file.seek(self._offset)
                for count, (_, t_us, body) in enumerate(CURRENT.walk(file)):
                    if not body:
                        self.closed = True
                        return
                    if count == _MOST_CHUNKS:
                        self.behind = True
                        return
                    if self.header:
                        self._take(TABLES_OF_CHUNK.decode(expand(body)), self.header)
                    else:
                        self.header = msgspec.msgpack.decode(expand(body), type=Header)
                    self._offset, self.end_us = file.tell(), t_us
        except (OSError, *DAMAGE):
            pass  # NFS may show a file's length before its bytes, so this is tried again

    def _take(self, chunk: dict[str, msgspec.Raw], header: Header) -> None:
        def rows(table: str, *names: str) -> Iterator[tuple[Any, ...]]:
            if table not in chunk:
                return iter(())
            cells, columns = _CELLS.decode(chunk[table]), header.tables[table].split()
            return zip(*(cells[columns.index(n) :: len(columns)] for n in names), strict=True)

        ends = rows("flows", "flow", "namespace", "local:str", "remote:str")
        for flow, namespace, local, remote in ends:
            self._loopback += bytes(max(flow + 1 - len(self._loopback), 0))
            self._loopback[flow] = is_loopback(local, remote, [] if namespace else header.addresses)
        for flow, sent, received in rows("flow_samples", "flow", "sent_bytes", "received_bytes"):
            self.sent_bytes[self._loopback[flow]] += sent
            self.received_bytes[self._loopback[flow]] += received

        families_us = {}
        for process, cpu_us, children_us in rows("usage", "process", "cpu_us", "children_cpu_us"):
            self._own_cpu_us += max(cpu_us - self._cpu_us.get(process, 0), 0)
            self._cpu_us[process], families_us[process] = cpu_us, cpu_us + children_us
        largest_us = max(families_us.values(), default=0)  # at the end, that is the whole job's
        for (process,) in rows("exits", "process"):
            self._cpu_us.pop(process, None)
            families_us.pop(process, None)  # its parent may have it by now
        self._family_cpu_us = max(self._family_cpu_us, largest_us, sum(families_us.values()))

        for limit_bytes, used_bytes in rows("memory", "limit_bytes", "used_bytes"):
            # Until the job entered its cgroup, another limit was read.
            peak_bytes = self.peak_used_bytes if limit_bytes == self.limit_bytes else 0
            self.peak_used_bytes = max(peak_bytes or 0, used_bytes)
            self.limit_bytes, self.used_bytes = limit_bytes, used_bytes
