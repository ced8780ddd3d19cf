"""InfiniBand and RoCE port counters, from sysfs. They cover the whole port, not one process."""

from pathlib import Path

from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.tree import Tree
from mlprobe.recording.writer import Writer

_DEVICES = Path("/sys/class/infiniband")
# Documentation/ABI/stable/sysfs-class-infiniband: the data counters hold octets divided by 4.
_BYTES_PER_COUNT = 4
_COUNTERS = ("port_xmit_data", "port_rcv_data")


class Rdma(Sensor):
    name = "rdma"

    def __init__(self, writer: Writer, tree: Tree) -> None:
        super().__init__(writer)
        self._tree = tree
        self._ports: dict[Path, int] = {}

    def survey(self, t_us: int) -> None:
        if not self._ports:
            if not any("rdma" in process.libraries for process in self._tree.processes.values()):
                return
            self._ports = _active_ports()
        for port, speed_mbit in self._ports.items():
            totals = (int((port / "counters" / name).read_text()) for name in _COUNTERS)
            name = f"{port.parents[1].name}:{port.name}"
            self.writer.add("rdma", t_us, name, speed_mbit, *(n * _BYTES_PER_COUNT for n in totals))
            self.delivered()

    finish = survey


def _active_ports() -> dict[Path, int]:
    """Each with its speed in Mbit/s. The file says, for one, `100 Gb/sec (4X EDR)`."""
    ports = {
        port: round(float((port / "rate").read_text().split()[0]) * 1000)
        for port in sorted(_DEVICES.glob("*/ports/*"))
        if (port / "counters" / _COUNTERS[0]).exists() and "ACTIVE" in (port / "state").read_text()
    }
    if not ports:
        raise Unavailable(
            f"The job uses RDMA, but no active port under {_DEVICES} has counters, so that traffic"
            " is unseen. In a container, mount the host's folder there."
        )
    return ports
