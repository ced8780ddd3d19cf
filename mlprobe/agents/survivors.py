"""Finds the work that a command left running when it ended, as `nohup python train.py &` does."""

import time

from mlprobe.agents.sensors.system.tree import Process, Tree, read_stat

# A helper that is on its way out, such as PySpark's JVM, is gone within this.
_LEAVING_S = 1.5
_LOOK_S = 0.1
# A daemon that only waits uses less of a core, and less CPU in all.
_WORKING_CORES, _WORKED_US = 0.1, 200_000


def left_working(tree: Tree) -> list[Process]:
    """Call once the tree has taken its last look."""
    began, found = time.monotonic(), list(tree.processes.values())
    while found and time.monotonic() - began < _LEAVING_S:
        time.sleep(_LOOK_S)
        watched_s = time.monotonic() - began
        found = [one for one in tree.processes.values() if _works(one, tree, watched_s)]
    return found


def _works(process: Process, tree: Tree, watched_s: float) -> bool:
    """It is at work now, or has done more than all the processes that ended."""
    stat = read_stat(process.pid)
    if not stat or stat.born != process.stat.born or stat.state in "ZX":
        return False
    return (
        stat.state in "RD"
        or stat.cpu_us - process.stat.cpu_us > _WORKING_CORES * watched_s * 1e6
        or stat.cpu_us > max(tree.ended_cpu_us, _WORKED_US)
    )
