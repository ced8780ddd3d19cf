"""Run this node's part of a training job, from the checks to the result."""

import importlib
import signal
import sys
from typing import Any

import psutil

from mlprobe.errors import MlprobeError, say
from mlprobe.targets.launch import private_network
from mlprobe.targets.launch.progress import progress_bar
from mlprobe.targets.launch.rendezvous import World, meet
from mlprobe.targets.launch.scratch import scratch_folder
from mlprobe.targets.launch.supervisor import supervise
from mlprobe.targets.platforms import PLATFORMS
from mlprobe.targets.work import SYNTHETIC_HELD_OUT_ROWS, Work

# An interpreter with NumPy loaded, before any data.
PROCESS_BYTES = 30 << 20


def run(work: Work, world: World) -> dict[str, Any] | None:
    """The result on rank 0, and None on the other nodes."""
    for ending in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(ending) == signal.SIG_DFL:  # nohup must keep working
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    _check_memory(work, world)
    plan = importlib.import_module(f"mlprobe.targets.{work.platform}.plan")
    plan.prepare()
    exposed = world.size == 1 and PLATFORMS[work.platform].binds_every_interface
    if exposed and not private_network.enter():
        say(
            f"{work.platform} listens on every interface, and network namespaces are forbidden "
            "here.",
            "Until training ends, other hosts can reach its servers and run code through them.",
            "Allow unprivileged user namespaces, or block incoming connections.",
        )
    cluster, peers = meet(world, work)
    with scratch_folder() as scratch, progress_bar(work, wanted=world.rank == 0) as on_step:
        return supervise(plan.programs(work, cluster, scratch), world.rank, peers, on_step)


def _check_memory(work: Work, world: World) -> None:
    """Refuse what cannot fit, by a low estimate, rather than wake the kernel's OOM killer."""
    values = (
        work.rows * work.features
        + 4 * work.parameters  # the model, its gradient, and a copy of each in transit
        + max(work.batch, SYNTHETIC_HELD_OUT_ROWS) * sum(work.widths)
    )
    needed = (4 * values + PROCESS_BYTES) * -(-work.workers // world.size)
    if needed > (total := psutil.virtual_memory().total):
        raise MlprobeError(
            f"this run needs at least {needed / 2**30:,.1f} GiB of memory, and the machine has "
            f"{total / 2**30:.1f}. Lower --rows, --features, --hidden-width, --batch or --workers."
        )
