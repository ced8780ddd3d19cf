"""How busy the GPUs that the job holds are, from NVML."""

import contextlib
from typing import Any

from mlprobe.agents.sensors.holdings import Holdings
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.recording.writer import Writer


def open_devices() -> dict[int, Any]:
    """NVML's handles, by the number in each GPU's /dev/nvidiaN."""
    import pynvml  # slow to load, and most jobs hold no GPU

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise Unavailable(
            f"NVML does not answer ({error}), so work cannot be told from waiting for a GPU."
            " In a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES."
        ) from None
    devices = {}
    for index in range(count):
        with contextlib.suppress(pynvml.NVMLError):  # another job's, hidden by its cgroup
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            devices[pynvml.nvmlDeviceGetMinorNumber(handle)] = handle
    return devices


class Gpu(Sensor):
    """GPUs are matched by the device files that processes hold: in a container, NVML's pids are
    not ours."""

    name = "gpu"

    def __init__(self, writer: Writer, holdings: Holdings) -> None:
        super().__init__(writer)
        self._holdings = holdings
        self._devices: dict[int, Any] | None = None

    def survey(self, t_us: int) -> None:
        held = {gpu for holding in self._holdings.held.values() for gpu in holding.gpus}
        if not held:
            return
        if self._devices is None:
            self._devices = open_devices()
        import pynvml

        for gpu in sorted(held & self._devices.keys()):
            handle = self._devices[gpu]
            try:
                name = pynvml.nvmlDeviceGetName(handle)
                busy_percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
                memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).used
            except pynvml.NVMLError as error:
                self.report(
                    "partial", f"NVML gives no utilisation for GPU {gpu} ({error}), as under MIG."
                )
            else:
                self.writer.add("gpus", t_us, gpu, name, busy_percent, memory_bytes)
                self.delivered()
