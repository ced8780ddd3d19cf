"""Cgroups with `memory.oom.group`, as Kubernetes makes them: one out-of-memory kill ends them all.

Elsewhere the kernel is asked to kill our processes first. Here that would end the job too, so they
have to leave before memory runs out.
"""

import contextlib
import math
import os

from mlprobe.agents.kernel import memory_limits

# A few times what the agent holds, because the job grows between two looks.
RESERVED_BYTES = 128 << 20
SHORTAGE = (
    f"the job's container has under {RESERVED_BYTES >> 20} MiB of memory to spare,"
    " and is killed as a whole if that runs out"
)


class OomGroup:
    """The one that this process is in, if any."""

    def __init__(self) -> None:
        self._cgroups = memory_limits.memory_cgroups(memory_limits.membership_of(os.getpid()))
        self.exists = False
        for folder in self._cgroups:
            with contextlib.suppress(OSError):  # version 1 has no such file
                self.exists |= (folder / "memory.oom.group").read_text().strip() == "1"

    def spare_bytes(self) -> float:
        """What we may still take. Negative if we should give ours back."""
        if not self.exists:
            return math.inf
        limit = memory_limits.tightest(self._cgroups)
        return limit.limit_bytes - limit.used_bytes - RESERVED_BYTES
