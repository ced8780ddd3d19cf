"""The node's CPU, memory, disk and interface counters."""

import socket

import psutil

from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.recording.writer import Writer


class Host(Sensor):
    name = "host"

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._recorded: dict[str, tuple[int, int]] = {}

    def start(self) -> None:
        links = psutil.net_if_stats()
        for name, addresses in psutil.net_if_addrs().items():
            for one in addresses:
                if one.family == socket.AF_INET and name in links and links[name].isup:
                    self.writer.add(
                        "links", name, one.address, one.netmask or "", links[name].speed
                    )

    def survey(self, t_us: int) -> None:
        cpu = psutil.cpu_times()
        busy_s = cpu.user + cpu.nice + cpu.system + cpu.irq + cpu.softirq
        disk = psutil.disk_io_counters(nowrap=False)
        self.writer.add(
            "host",
            *(t_us, int(busy_s * 1e6), psutil.virtual_memory().available),
            *((disk.read_bytes, disk.write_bytes) if disk else (-1, -1)),
        )
        self.delivered()
        for name, counters in psutil.net_io_counters(pernic=True, nowrap=False).items():
            totals = (counters.bytes_sent, counters.bytes_recv)
            if totals != self._recorded.get(name):
                self._recorded[name] = totals
                self.writer.add("interfaces", t_us, name, *totals)

    finish = survey
