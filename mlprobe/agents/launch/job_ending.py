"""How the job ended, where memory ran out and took the agent with it.

The agent asks the kernel to kill it before the job. So only the wrapper can see what came next.
"""

import os
import signal
import time
from pathlib import Path

from mlprobe.agents.kernel import memory_limits
from mlprobe.agents.launch.sidecar import Sidecar
from mlprobe.agents.recording_file import RecordingFile
from mlprobe.errors import say


class JobEnding:
    def __init__(self) -> None:
        """Call before the job starts."""
        cgroups = memory_limits.memory_cgroups(memory_limits.membership_of(os.getpid()))
        self._kills = memory_limits.KillCount(cgroups)

    def record(
        self, file: RecordingFile, origin: float, exit_code: int, sidecars: list[Sidecar]
    ) -> None:
        """`sidecars` are all that ran beside the job, the agent first."""
        killed = [sidecar.exit_code == -signal.SIGKILL for sidecar in sidecars]
        if not killed[0] or not (kills := self._kills.new()):
            return
        t_us = int((time.monotonic() - origin) * 1e6)
        from mlprobe.recording.chunks import ChunkFile
        from mlprobe.recording.writer import chunk_of

        path = Path(f"/proc/self/fd/{file.descriptor}")
        recorded = ChunkFile(path) if path.stat().st_size else None
        if not recorded or recorded.end_offset == recorded.rows_offset:
            say("memory ran out before anything was recorded. Raise the job's memory limit.")
        elif not (recorded.closed or recorded.damage):
            # The chunk keeps the time of the last, because nothing was sampled after that.
            row = [t_us, exit_code, max(kills - sum(killed), 0)]
            chunk = chunk_of({"aftermath": row}, recorded.end_us)
            os.pwrite(file.descriptor, chunk, recorded.end_offset)
