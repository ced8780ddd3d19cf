"""The processes that a launcher starts on its own node. None of them outlives it."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile

import psutil

from mlprobe.errors import MlprobeError
from mlprobe.targets.assignment import EVENTS_VARIABLE
from mlprobe.targets.launch.program import Program

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
OUTPUT_TAIL_LINES = 12
OUTPUT_TAIL_BYTES = 4096


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


class Child:
    """A running program. Platforms log freely, so its output is kept and shown only if it fails."""

    def __init__(self, program: Program, events: socket.socket) -> None:
        self.program = program
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - open for as long as the launcher
        launcher = os.getpid()

        def die_with_launcher() -> None:
            _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != launcher:
                os._exit(1)

        try:
            self.process = subprocess.Popen(
                program.command,
                env=os.environ | program.environment | {EVENTS_VARIABLE: str(events.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[events.fileno()],
                preexec_fn=die_with_launcher,
            )
        except OSError as error:
            raise MlprobeError(f"cannot start {program.name}: {error}.") from None

    def failed(self) -> bool:
        status = self.process.poll()
        return status is not None and (status != 0 or self.program.service)

    def obituary(self) -> str:
        status = self.process.returncode
        who = f"{self.program.name} (pid {self.process.pid} on {socket.gethostname()})"
        if status < 0:
            cause = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            return f"{who} {cause}, so the job was ended."
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), OUTPUT_TAIL_BYTES, max(0, size - OUTPUT_TAIL_BYTES))
        lines = tail.decode(errors="replace").expandtabs(2).splitlines()[-OUTPUT_TAIL_LINES:]
        heading = f"{who} exited with status {status}, so the job was ended."
        return "\n".join([heading + (" Its last output:" if lines else ""), *lines])


class Children(list[Child]):
    """On leaving the context, every process started inside it is killed, at any depth."""

    def __enter__(self) -> "Children":
        # An orphan, such as the executor of a dead Spark daemon, is then handed to us.
        _prctl(PR_SET_CHILD_SUBREAPER, 1)
        self._not_ours = set(psutil.Process().children())
        return self

    def __exit__(self, *_: object) -> None:
        # Trainers keep nothing that is worth a graceful exit. A kill can race a fork, hence a loop.
        while roots := set(psutil.Process().children()) - self._not_ours:
            doomed = list(roots)
            for root in roots:
                with contextlib.suppress(psutil.NoSuchProcess):
                    doomed += root.children(recursive=True)
            for process in doomed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(roots)

    def finished(self) -> bool:
        return all(child.program.service or child.process.poll() == 0 for child in self)

    def culprit(self) -> Child | None:
        """Of several dead, one that a signal killed: the others most likely died of losing it."""
        dead = [child for child in self if child.failed()]
        return min(dead, key=lambda child: child.process.returncode >= 0, default=None)
