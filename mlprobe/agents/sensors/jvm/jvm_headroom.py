"""Whether a JVM has room for Flight Recorder. Each check returns what is short, or `None`.

A JVM aborts when Flight Recorder cannot open or write a file. What it takes in threads and memory
is never given back, so we ask for many times as much, and leave the rest to the job.
"""

import math
import re
from pathlib import Path, PurePosixPath

from mlprobe.agents.kernel import headroom

# It takes up to 6 threads, 7 descriptors, 4 MB of heap, 7 MB of metaspace and 45 MB of memory.
_THREADS = 8
_DESCRIPTORS = 256
_HEAP_BYTES = 128 << 20
_MEMORY_BYTES = 256 << 20
# Each new thread may map a 64 MB arena, and twice that while it does.
_ADDRESS_BYTES = 1 << 30
# Its files are closed at 12 MB, but a JDK without streaming then adds all their stacks.
_FILE_BYTES = 256 << 20

# G1, Parallel and Serial say "used 12K", ZGC "used 12M" and Shenandoah "12K used".
_USED = re.compile(r"used (\d+)([KMG])|(\d+)([KMG]) used")
_SHIFTS = {"K": 10, "M": 20, "G": 30}
_MEMORY_FILES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))


def to_start(pid: int) -> str | None:
    if (tasks := headroom.tasks(pid, inside=True)).spare < _THREADS:
        return f"Flight Recorder starts threads, but {tasks}. Raise that limit."
    if headroom.address_bytes(pid) < _ADDRESS_BYTES:
        return "It is too near its `ulimit -v` or `ulimit -d` for Flight Recorder. Raise that."
    if _memory_bytes(pid) < _MEMORY_BYTES:
        return "It is too near its cgroup's memory limit for Flight Recorder. Raise that."
    return to_write(pid)


def to_write(pid: int) -> str | None:
    if headroom.file_bytes(pid) < _FILE_BYTES:
        return f"Flight Recorder needs `ulimit -f` to allow {_FILE_BYTES >> 20} MiB. Raise that."
    if headroom.descriptors(pid) < _DESCRIPTORS:
        return f"It has under {_DESCRIPTORS} descriptors to spare. Raise `ulimit -n`."
    return None


def in_heap(flags: str, heap_info: str) -> str | None:
    """From the answers to `VM.flags` and `GC.heap_info`. Garbage counts as used."""
    heap, _, classes = heap_info.partition("Metaspace")
    for flag, option, usage in (
        ("MaxHeapSize", "-Xmx", heap),
        ("MaxMetaspaceSize", "-XX:MaxMetaspaceSize", classes.partition("\n")[0]),
    ):
        if limit := re.search(rf"-XX:{flag}=(\d+)", flags):
            used = sum(int(a or b) << _SHIFTS[x or y] for a, x, b, y in _USED.findall(usage))
            if int(limit[1]) - used < _HEAP_BYTES:
                return f"It has under {_HEAP_BYTES >> 20} MiB to spare. Raise {option}."
    return None


def _memory_bytes(pid: int) -> float:
    """What its cgroups allow, less what they hold that the kernel cannot drop."""
    free = math.inf
    membership = Path(f"/proc/{pid}/cgroup").read_text()
    root = headroom.cgroup_root(pid, membership, headroom.CGROUPS)
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        limit_file, held_key = _MEMORY_FILES[bool(controllers)]
        for part in (PurePosixPath(path), *PurePosixPath(path).parents):
            folder = Path(f"{root}/{controllers}{part}")
            try:
                limit = int((folder / limit_file).read_text())
                stat = (folder / "memory.stat").read_text().split()
                free = min(free, limit - int(stat[stat.index(held_key) + 1]))
            except (OSError, ValueError):  # no such cgroup here, or "max"
                continue
    return free
