"""The node's CPU, memory, disk and interface counters."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

import psutil

from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.recording.writer import Writer

_TICK_US = 1_000_000 // os.sysconf("SC_CLK_TCK")
# In a line of /proc/stat: user, nice, system, irq and softirq.
_BUSY_COLUMNS = (1, 2, 3, 6, 7)


class Host(Sensor):
    name = "host"

    def __init__(self, writer: Writer, allotted_cpus: Sequence[int] = ()) -> None:
        super().__init__(writer)
        self._allotted = {f"cpu{number}" for number in allotted_cpus}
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
        if self._allotted:
            self.writer.add("allotted_cpus", t_us, self._allotted_busy_us())
        self.delivered()
        for name, counters in psutil.net_io_counters(pernic=True, nowrap=False).items():
            totals = (counters.bytes_sent, counters.bytes_recv)
            if totals != self._recorded.get(name):
                self._recorded[name] = totals
                self.writer.add("interfaces", t_us, name, *totals)

    finish = survey

    def _allotted_busy_us(self) -> int:
        """psutil drops the cores' numbers, which have gaps where some are offline."""
        lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        own = (words for words in lines if words[0] in self._allotted)
        return _TICK_US * sum(int(words[column]) for words in own for column in _BUSY_COLUMNS)
