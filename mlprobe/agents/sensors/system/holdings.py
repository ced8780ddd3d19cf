"""What each process holds: sockets, pipes, GPUs, libraries and files on network mounts."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass, field

from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.recording.schema import OTHER_GPU
from mlprobe.recording.writer import Writer

# Libraries that change what a running or blocked thread means.
# MPICH's may be libmpich, and NumPy's is _multiarray_umath.
_LIBRARIES = re.compile(
    rb"/(?:lib|_multiarray_)"
    rb"(python|jvm|gomp|iomp|omp|mpi|nccl|cuda|torch_cpu|tensorflow|mxnet|ibverbs|umath"
    rb"|jemalloc|tcmalloc|mimalloc)"
    rb"(?:ch)?[-._\d]"
)
_SPARK_EVENT_LOG = re.compile(
    r"(/.*/eventlog_v2_[^/]+)/events_[^/]+|(/.*/(?:app|local|spark|driver)[^/]+\.inprogress)"
)
_SHARED_PAGE = re.compile(rb"(\w+)-(\w+) rw-s ")
_GPU = re.compile(r"/dev/nvidia(\d+)")
# AMD's ROCm, any GPU under WSL, and Jetson.
_OTHER_GPUS = ("/dev/kfd", "/dev/dxg", "/dev/nvhost-gpu", "/dev/nvgpu/")
_NETWORK_MOUNT = re.compile(
    r"nfs|lustre|cifs|smb|ceph|gpfs|beegfs|wekafs|9p|afs"
    r"|fuse\.(s3fs|gcsfuse|sshfs|rclone|goofys|blobfuse|juicefs|glusterfs|mountpoint|alluxio)"
)
# A process is looked at again after this part of its age, since most of it changes while it starts.
_RESCAN_AGE_PART = 0.2
_RESCAN_MAX_US = 30_000_000


@dataclass
class Held:
    scanned_us: int = 0
    sockets: set[int] = field(default_factory=set)
    pipes_read: set[int] = field(default_factory=set)
    stream_pipes: dict[int, int] = field(default_factory=dict)
    gpus: set[int] = field(default_factory=set)
    devices: set[str] = field(default_factory=set)  # recorded among its libraries
    network_files: int = 0
    event_logs: set[str] = field(default_factory=set)


class Holdings(Sensor):
    name = "open_files"

    def __init__(self, writer: Writer, tree: Tree) -> None:
        super().__init__(writer)
        self._tree = tree
        self.held: dict[Process, Held] = {}
        self.scans = 0
        # The flow sensor fills this: each TCP socket's inode, and its endpoint if it listens.
        self.tcp_sockets: dict[int, str] = {}
        self._due_us: dict[Process, int] = {}
        self._recorded: dict[Process, tuple[object, ...]] = {}
        self._network_mounts: dict[str, tuple[str, ...]] = {}  # by mount namespace

    def survey(self, t_us: int) -> None:
        for table in (self.held, self._due_us, self._recorded):
            for process in [process for process in table if not process.alive]:
                del table[process]
        for process in self._tree.processes.values():
            due_us = self._due_us.get(process, 0)
            if t_us >= due_us or process.image_us > self.held[process].scanned_us:
                wait_us = min((t_us - process.image_us) * _RESCAN_AGE_PART, _RESCAN_MAX_US)
                self._due_us[process] = t_us + int(wait_us)
                self._record(t_us, process)

    def scan(self, t_us: int, process: Process) -> Held:
        self.scans += 1
        held = self.held[process] = Held(t_us)
        folder = f"/proc/{process.pid}/fd"
        try:
            names = os.listdir(folder)
        except PermissionError:
            if process.stat.state != "Z" and process.stat.rss_bytes:
                self.report("partial", "A process that changed its user hides its sockets.")
            return held
        except OSError:
            return held
        mounts = self._network_mounts_of(process.pid)
        for name in names:
            with contextlib.suppress(OSError):  # closed since the listing
                self._note(held, f"{folder}/{name}", int(name), mounts)
        return held

    def _network_mounts_of(self, pid: int) -> tuple[str, ...]:
        """As the process sees them, which is how its descriptors are named."""
        try:
            if (namespace := os.readlink(f"/proc/{pid}/ns/mnt")) not in self._network_mounts:
                with open(f"/proc/{pid}/mounts", errors="surrogateescape") as table:
                    self._network_mounts[namespace] = network_mounts(table.read())
        except OSError:
            return ()
        return self._network_mounts[namespace]

    def _note(self, held: Held, link: str, fd: int, network: tuple[str, ...]) -> None:
        target = os.readlink(link)
        standard_stream = fd <= 2
        if target.startswith("socket:["):
            if not standard_stream:
                held.sockets.add(int(target[8:-1]))
        elif target.startswith("pipe:["):
            if standard_stream:
                held.stream_pipes[fd] = int(target[6:-1])
            elif not os.lstat(link).st_mode & stat.S_IWUSR:
                held.pipes_read.add(int(target[6:-1]))
        elif gpu := _GPU.fullmatch(target):
            held.gpus.add(int(gpu[1]))
        elif target.startswith("/dev/infiniband/uverbs"):
            held.devices.add("rdma")
        elif target.startswith(_OTHER_GPUS):
            held.devices.add(OTHER_GPU)
        elif log := _SPARK_EVENT_LOG.fullmatch(target):
            held.event_logs.add(log[1] or log[2])
        elif target.startswith(network) and not standard_stream:
            held.network_files += 1

    def _record(self, t_us: int, process: Process) -> None:
        held = self.scan(t_us, process)
        try:
            cores = len(os.sched_getaffinity(process.pid))
            with open(f"/proc/{process.pid}/maps", "rb") as maps:
                mapped = maps.read()
        except OSError:
            return
        process.shared_pages = _shared_pages(mapped)
        names = {name.decode() for name in _LIBRARIES.findall(mapped)}
        process.libraries = sorted(names | held.devices)
        row = (
            *(cores, process.libraries, sorted(held.gpus)),
            *(sorted(held.pipes_read), held.stream_pipes.get(0, 0), held.stream_pipes.get(1, 0)),
            sorted(filter(None, map(self.tcp_sockets.get, held.sockets))),
            *(len(held.sockets - self.tcp_sockets.keys()), held.network_files),
        )
        if row != self._recorded.get(process):
            self._recorded[process] = row
            self.writer.add("holdings", t_us, process.serial, *row)
            self.delivered()


def _shared_pages(maps: bytes) -> list[int]:
    """Anonymous shared mappings of one page. `mlprobe.step` counts in one."""
    lines = (before.rpartition(b"\n")[2] for before in maps.split(b"/dev/zero (deleted)")[:-1])
    spans = ([int(edge, 16) for edge in m.groups()] for m in map(_SHARED_PAGE.match, lines) if m)
    return [start for start, end in spans if end - start == os.sysconf("SC_PAGE_SIZE")]


def network_mounts(table: str) -> tuple[str, ...]:
    """The folders of /proc/PID/mounts that lie on other machines, each with a closing slash."""
    mounts = (line.split(" ") for line in table.split("\n") if line)
    return tuple(
        folder.replace("\\040", " ").rstrip("/") + "/"
        for _, folder, kind, *_ in mounts
        if _NETWORK_MOUNT.match(kind)
    )
