"""InfiniBand, RoCE and EFA port counters, from sysfs. They cover the whole port, not a process."""

from pathlib import Path
from typing import NamedTuple

from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.system.tree import Tree
from mlprobe.recording.writer import Writer

_DEVICES = Path("/sys/class/infiniband")


class _Counters(NamedTuple):
    sent: str
    received: str
    bytes_per_count: int


_KINDS = (
    # Documentation/ABI/stable/sysfs-class-infiniband: the data counters hold octets divided by 4.
    _Counters("counters/port_xmit_data", "counters/port_rcv_data", 4),
    # AWS EFA has only its driver's own.
    _Counters("hw_counters/tx_bytes", "hw_counters/rx_bytes", 1),
)


class Rdma(Sensor):
    name = "rdma"

    def __init__(self, writer: Writer, tree: Tree) -> None:
        super().__init__(writer)
        self._tree = tree
        self._ports: dict[Path, tuple[int, _Counters]] = {}

    def survey(self, t_us: int) -> None:
        if not self._ports:
            if not any("rdma" in process.libraries for process in self._tree.processes.values()):
                return
            self._ports = _active_ports()
        for port, (speed_mbit, counters) in self._ports.items():
            if totals := _totals(port, counters):
                name = f"{port.parents[1].name}:{port.name}"
                self.writer.add("rdma", t_us, name, speed_mbit, *totals)
                self.delivered()

    finish = survey


def _totals(port: Path, counters: _Counters) -> list[int]:
    """Bytes sent and received, or nothing. A driver without the counter may answer "N/A"."""
    try:
        return [int((port / name).read_text()) * counters.bytes_per_count for name in counters[:2]]
    except (OSError, ValueError):
        return []


def _active_ports() -> dict[Path, tuple[int, _Counters]]:
    """Each with its speed in Mbit/s. The file says, for one, `100 Gb/sec (4X EDR)`."""
    ports = {
        port: (round(float((port / "rate").read_text().split()[0]) * 1000), counters)
        for port in sorted(_DEVICES.glob("*/ports/*"))
        if "ACTIVE" in (port / "state").read_text()
        and (counters := next((kind for kind in _KINDS if _totals(port, kind)), None))
    }
    if ports:
        return ports
    if any(_DEVICES.glob("*/ports/*")):
        raise Unavailable(
            f"The job uses RDMA, but no active port under {_DEVICES} counts its bytes, so that"
            " traffic is unseen. A newer driver for the adapter may count them."
        )
    raise Unavailable(
        f"The job uses RDMA, but there is no port under {_DEVICES}, so that traffic is unseen."
        " In a container, mount the host's folder there."
    )
