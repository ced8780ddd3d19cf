"""What NVML says of each GPU. Every figure stands alone: one that is refused is `UNREAD`.

Any of these calls may block, so only the GPU sensor's own thread makes them.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import pynvml

from mlprobe.agents.sensors.gpu.visible_gpus import Identity
from mlprobe.agents.sensors.sensor import Unavailable
from mlprobe.recording.schema import MIG_STRIDE, UNREAD

_T = TypeVar("_T")
_MIB = 1 << 20
# GPM's metrics, each with the factor to our unit: busy, SM, tensor, DRAM, then the four links.
_GPM = {
    pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL: 1,
    pynvml.NVML_GPM_METRIC_SM_UTIL: 1,
    pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL: 1,
    pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL: 1,
    pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC: _MIB,
    pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC: _MIB,
    pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC: _MIB,
    pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC: _MIB,
}
# nvml.h: this scope sums a field over all links. The default is the first link alone.
_ALL_LINKS = 0xFFFFFFFF
_NVLINK_KIB = [
    (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS),
    (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS),
]
# The recording's integers are signed, and NVML has all ones for "not available".
_LARGEST = 1 << 62


def _ask(call: Callable[..., _T], *arguments: Any) -> _T | None:
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


def _figure(value: float | None, factor: float = 1) -> int:
    known = value is not None and math.isfinite(value) and 0 <= value * factor < _LARGEST
    return round(value * factor) if known and value is not None else UNREAD


class Device:
    """A GPU, or one MIG instance of the GPU `board`."""

    def __init__(self, handle: Any, board: Any, identity: Identity, index: int) -> None:
        self.identity, self._index = identity, index
        self._handle, self._board = handle, board
        self._gpm: list[Any] | None = None  # the earlier sample, and room for the next
        self._gpm_is_primed = False
        self._nvlink: tuple[float, list[int]] | None = None
        self._seen_until_us = 0

    def description(self) -> tuple[int | str, ...]:
        """For a row of `gpu_devices`."""
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle)
        return (
            self._index,
            _figure(memory and memory.total),
            _figure(_ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self._board)),
            _figure(_ask(pynvml.nvmlDeviceGetPowerManagementDefaultLimit, self._board)),
            _figure(_ask(pynvml.nvmlDeviceGetMaxClockInfo, self._board, pynvml.NVML_CLOCK_SM)),
        )

    def busy_percent(self) -> int:
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return _figure(rates and rates.gpu)

    def memory_bytes(self) -> int:
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle)
        return _figure(memory and memory.used)

    def users(self) -> list[tuple[int, int, int, int]] | None:
        """Each one's pid, whether it is listed with a context, its memory and its utilisation."""
        # Drivers 535.43 to 535.86 fill a larger struct in version 3, and 535.98 lacks that version.
        listed = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses_v2, self._handle)
        if listed is None:
            return None
        listed += _ask(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v2, self._handle) or []
        memory = {one.pid: _figure(one.usedGpuMemory) for one in listed}
        busy = self._busy_by_pid() if memory else {}
        return [
            (pid, int(pid in memory), memory.get(pid, UNREAD), busy.get(pid, 0 if busy else UNREAD))
            for pid in sorted(memory.keys() | busy.keys())
            if not _is_mps_server(pid)
        ]

    def _busy_by_pid(self) -> dict[int, int]:
        """Since the last call. NVML leaves out the idle, and refuses if all are."""
        samples = _ask(pynvml.nvmlDeviceGetProcessUtilization, self._handle, self._seen_until_us)
        percents: dict[int, list[int]] = {}
        for sample in samples or []:
            if sample.pid and sample.smUtil <= 100:  # the buffer may end in unused entries
                percents.setdefault(sample.pid, []).append(sample.smUtil)
                self._seen_until_us = max(self._seen_until_us, sample.timeStamp)
        return {pid: round(sum(own) / len(own)) for pid, own in percents.items()}

    def counters(self) -> list[int]:
        """GPM's own figure for `busy_percent`, and then the cells of a row of `gpu_counters`."""
        figures = self._gpm_figures()
        # These are of the whole board, and would give one MIG instance the traffic of all.
        if self._handle is self._board:
            if UNREAD in figures[4:6]:
                # Each of these sleeps for the 20 ms over which it counts.
                ways = pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES
                rates = (_ask(pynvml.nvmlDeviceGetPcieThroughput, self._handle, w) for w in ways)
                figures[4:6] = (_figure(kib_per_s, 1024) for kib_per_s in rates)
            if UNREAD in figures[6:8]:
                figures[6:8] = self._nvlink_rates()
        return [
            *figures,
            _figure(_ask(pynvml.nvmlDeviceGetPowerUsage, self._board)),
            _figure(_ask(pynvml.nvmlDeviceGetClockInfo, self._board, pynvml.NVML_CLOCK_SM)),
            _figure(self._clock_events()),
        ]

    def _clock_events(self) -> int | None:
        """Drivers before 535 have only the older name, which NVIDIA has since deprecated."""
        events = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._board)
        older = getattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", None)
        return _ask(older, self._board) if events is None and older else events

    def _gpm_figures(self) -> list[int]:
        """Means since the last call, on Hopper and later. GPM takes no lock that profilers need."""
        try:
            if self._gpm is None:
                self._gpm = []
                if pynvml.nvmlGpmQueryDeviceSupport(self._board).isSupportedDevice:
                    self._gpm = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
            if self._gpm:
                return self._gpm_difference(*self._gpm)
        except pynvml.NVMLError:
            pass
        return [UNREAD] * len(_GPM)

    def _gpm_difference(self, earlier: Any, later: Any) -> list[int]:
        if self._handle is self._board:
            pynvml.nvmlGpmSampleGet(self._board, later)
        else:
            instance = pynvml.nvmlDeviceGetGpuInstanceId(self._handle)
            pynvml.nvmlGpmMigSampleGet(self._board, instance, later)
        self._gpm = [later, earlier]
        if not self._gpm_is_primed:
            self._gpm_is_primed = True
            return [UNREAD] * len(_GPM)
        asked = pynvml.c_nvmlGpmMetricsGet_t()
        asked.version, asked.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM)
        asked.sample1, asked.sample2 = earlier, later
        for metric, number in zip(asked.metrics, _GPM, strict=False):
            metric.metricId = number
        pynvml.nvmlGpmMetricsGet(asked)
        return [
            UNREAD if metric.nvmlReturn else _figure(metric.value, factor)
            for metric, factor in zip(asked.metrics, _GPM.values(), strict=False)
        ]

    def _nvlink_rates(self) -> list[int]:
        fields = _ask(pynvml.nvmlDeviceGetFieldValues, self._handle, _NVLINK_KIB)
        if not fields or any(field.nvmlReturn for field in fields):
            return [UNREAD, UNREAD]
        before, self._nvlink = self._nvlink, (time.monotonic(), [f.value.ullVal for f in fields])
        if not before:
            return [UNREAD, UNREAD]
        (then_s, earlier), (now_s, later) = before, self._nvlink
        pairs = zip(earlier, later, strict=True)
        return [_figure(new - old, 1024 / (now_s - then_s)) for old, new in pairs]


def _is_mps_server(pid: int) -> bool:
    """It runs its clients' kernels, and is no rival of theirs."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_bytes().startswith(b"nvidia-cuda-mps")
    return False


def open_devices() -> list[Device]:
    """Those that this process may use. A GPU under MIG is replaced by its instances."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise Unavailable(
            f"NVML does not answer ({error}), so work cannot be told from waiting for a GPU."
            " In a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES."
        ) from None
    devices: list[Device] = []
    for index in range(count):
        with contextlib.suppress(pynvml.NVMLError):  # another job's, hidden by its cgroup
            devices += _devices_of(pynvml.nvmlDeviceGetHandleByIndex(index), index)
    return devices


def _devices_of(board: Any, index: int) -> list[Device]:
    minor, bus = pynvml.nvmlDeviceGetMinorNumber(board), _ask(pynvml.nvmlDeviceGetPciInfo, board)
    name = _ask(pynvml.nvmlDeviceGetName, board) or "GPU"
    whole = Identity(
        gpu=minor,
        name=name,
        model=name,
        board_uuid=_ask(pynvml.nvmlDeviceGetUUID, board) or "",
        bus=(bus.domain, bus.bus, bus.device) if bus else (index,),
    )
    parts = [Device(mig, board, identity, index) for mig, identity in _instances(board, whole)]
    return parts or [Device(board, board, whole, index)]


def _instances(board: Any, whole: Identity) -> Iterator[tuple[Any, Identity]]:
    for slot in range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, board) or 0):
        if mig := _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, board, slot):
            numbers = pynvml.nvmlDeviceGetGpuInstanceId, pynvml.nvmlDeviceGetComputeInstanceId
            path = "/".join([f"MIG-{whole.board_uuid}", *(str(_ask(n, mig)) for n in numbers)])
            identity = whole._replace(
                gpu=whole.gpu + MIG_STRIDE * (slot + 1),
                name=_ask(pynvml.nvmlDeviceGetName, mig) or whole.name,
                mig_uuid=_ask(pynvml.nvmlDeviceGetUUID, mig) or "",
                mig_path=path,
            )
            yield mig, identity
