"""The GPUs that the job holds: how each is used, by whom, and which a process can see."""

import contextlib
import os
import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Any

import psutil

from mlprobe.agents.budget import Budget
from mlprobe.agents.kernel import headroom
from mlprobe.agents.sensors.gpu.visible_gpus import Identity, hides_all, visible
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.system.holdings import Holdings
from mlprobe.agents.sensors.system.tree import Process
from mlprobe.recording.schema import MIG_STRIDE, OTHER_GPU, UNREAD
from mlprobe.recording.writer import Writer

if TYPE_CHECKING:
    from mlprobe.agents.sensors.gpu.nvml import Device

# NVML renews its utilisation between once and six times a second.
_PERIOD_S = 1.0
# Of the agent's CPU budget. Where NVML costs more, it is read less often.
_BUDGET_PART = 1 / 3
# A driver that hangs must not hold up the end of the run.
_LAST_READING_S = 1.0
# PROC_PID_INIT_INO: the kernel gives the machine's own pid namespace this inode.
_HOST_PID_NAMESPACE = 0xEFFFFFFC


class _Poller(threading.Thread):
    """NVML can take seconds to start, and some of its calls sleep. Ticks do not wait for that."""

    def __init__(self, writer: Writer, budget: Budget) -> None:
        super().__init__(name="nvml", daemon=True)
        self.rows: deque[tuple[Any, ...]] = deque()  # each begins with its table
        self.held: frozenset[int] = frozenset()
        self.identities: list[Identity] | None = None
        self.error: Exception | None = None
        self.job_ended = threading.Event()
        self._now_us, self._budget = writer.now_us, budget
        self._on_host = os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE

    def run(self) -> None:
        try:
            self._poll()
        except Exception as error:  # the sensor raises it again, in the agent's own thread
            self.error = error

    def _poll(self) -> None:
        from mlprobe.agents.sensors.gpu.nvml import open_devices  # slow, and most jobs hold no GPU

        devices = open_devices()
        for device in devices:
            self._add("gpu_devices", device, *device.description())
        self.identities = [device.identity for device in devices]
        while not self.job_ended.is_set():
            started_s = time.thread_time()
            for device in self._held_among(devices):
                self._read(device)
            allowed = _BUDGET_PART * self._budget.agent_cores(self._now_us())
            self.job_ended.wait(max(_PERIOD_S, (time.thread_time() - started_s) / allowed))
        # Whoever is on a GPU after the job has gone is another program, whatever its pid.
        for device in self._held_among(devices):
            self._read_users(device)

    def _held_among(self, devices: list["Device"]) -> list["Device"]:
        return [device for device in devices if device.identity.gpu % MIG_STRIDE in self.held]

    def _read(self, device: "Device") -> None:
        busy_percent, is_used = device.busy_percent(), self._read_users(device)
        if busy_percent or is_used:  # most of a machine's GPUs may be held and left idle
            gpm_percent, *counters = device.counters()
            busy_percent = gpm_percent if busy_percent == UNREAD else busy_percent
            self._add("gpu_counters", device, *counters)
        self._add("gpus", device, device.identity.name, busy_percent, device.memory_bytes())

    def _read_users(self, device: "Device") -> bool:
        """Whether it may have any."""
        t_us, users = self._now_us(), device.users()
        for pid, *use in users or []:
            here = int(self._on_host and os.path.exists(f"/proc/{pid}"))
            self.rows.append(("gpu_users", t_us, device.identity.gpu, pid, here, *use))
        return users != []

    def _add(self, table: str, device: "Device", *cells: Any) -> None:
        self.rows.append((table, self._now_us(), device.identity.gpu, *cells))


class Gpu(Sensor):
    """A CUDA process may hold every GPU's device file. The analysis decides which are its own."""

    name = "gpu"

    def __init__(self, writer: Writer, holdings: Holdings, budget: Budget) -> None:
        super().__init__(writer)
        self._holdings, self._budget = holdings, budget
        self._poller: _Poller | None = None
        self._described: dict[Process, int] = {}  # by the time of its last exec
        self._unresolved: dict[int, dict[str, str]] = {}  # environments, until NVML has started
        self._has_utilisation: dict[int, bool] = {}
        self._holds_other = False

    def survey(self, t_us: int) -> None:
        self._described = {p: t for p, t in self._described.items() if p.alive}
        held: set[int] = set()
        for process, holding in self._holdings.held.items():
            held |= holding.gpus
            self._holds_other |= OTHER_GPU in holding.devices
            holds = holding.gpus or OTHER_GPU in holding.devices
            if holds and self._described.get(process) != process.image_us:
                self._describe(t_us, process)
        if self._poller:
            self._poller.held |= held
            self._collect(t_us, self._poller)
        elif held:
            if (tasks := headroom.tasks(os.getpid())).spare_for_agent < 1:
                raise Unavailable(f"{tasks}, which leaves none to read NVML. Raise that limit.")
            self._poller = _Poller(self.writer, self._budget)
            self._poller.held = frozenset(held)
            self._poller.start()

    def finish(self, t_us: int) -> None:
        if self._poller:
            self._poller.job_ended.set()
            self._poller.join(_LAST_READING_S)
            self._collect(t_us, self._poller)

    def shortfall(self) -> str | None:
        if self._holds_other and not self._poller:
            return (
                "The job holds a GPU that is not read here (AMD, Jetson, or under WSL), so work"
                " cannot be told from waiting for it. A PyTorch profiler trace shows it."
            )
        if blind := sorted(gpu for gpu, seen in self._has_utilisation.items() if not seen):
            if all(gpu >= MIG_STRIDE for gpu in blind):
                return "NVML gives no utilisation for a MIG instance, unless GPM works (Hopper on)."
            return f"NVML gives no utilisation for /dev/nvidia{blind[0]}. Try `nvidia-smi` there."
        if self._poller and not self.has_delivered:
            return "NVML said nothing of the job's GPUs before it ended. Try `nvidia-smi` there."
        return None

    def _describe(self, t_us: int, process: Process) -> None:
        """The variable itself is not kept: masking would take a UUID for a secret."""
        with contextlib.suppress(psutil.Error, OSError):
            if environment := psutil.Process(process.pid).environ():  # it is empty during an exec
                self._described[process] = process.image_us
            if hides_all(environment):
                self.writer.add("gpu_visible", t_us, process.serial, [])
            else:
                self._unresolved[process.serial] = {
                    name: value for name, value in environment.items() if name.startswith("CUDA_")
                }

    def _collect(self, t_us: int, poller: _Poller) -> None:
        while poller.identities and self._unresolved:
            serial, environment = self._unresolved.popitem()
            if (gpus := visible(environment, poller.identities)) is not None:
                self.writer.add("gpu_visible", t_us, serial, gpus)
        while poller.rows:
            table, *row = poller.rows.popleft()
            self.writer.add(table, *row)
            if table == "gpus":
                _, gpu, _, busy_percent, _ = row
                seen = self._has_utilisation.get(gpu) or busy_percent != UNREAD
                self._has_utilisation[gpu] = seen
                self.delivered()
        if poller.error:
            raise poller.error
