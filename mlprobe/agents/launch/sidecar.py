"""A process of ours beside the job: the agent, the collector, the live view or the analysis.

Each is apart from the wrapper, so that nothing that happens to it can reach the job.
"""

import contextlib
import json
import math
import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from mlprobe import interpreter
from mlprobe.agents.kernel import linux, oom_group
from mlprobe.agents.launch import relay
from mlprobe.errors import say

# The statuses of a sidecar that has itself said why it ends.
GAVE_UP, NO_ROOM = 3, 4
# It needs a fraction of a second. This is for one that hangs on a dead file system.
_PATIENCE_S = 10.0
# After a TERM it gets this long, and then finishes without us.
_HURRIED_S = 0.15
_STDERR = "MLPROBE_STDERR"
# Numerical libraries start a thread for each core as they load, and abort if they cannot.
_NO_THREADS = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}


class Sidecar:
    """The wrapper's end. Whatever becomes of the process, one line says so."""

    running: ClassVar[dict[int, "Sidecar"]] = {}

    def __init__(
        self,
        name: str,
        loss: str,
        module: str,
        arguments: Sequence[object] = (),
        passed: Sequence[int] = (),
        piped: bool = False,
    ) -> None:
        """`loss` says what its early end costs. The standard output of a `piped` one is ours."""
        self._name, self._loss = name, loss
        self._stopped = self._said_stopped = False
        # It gets our standard error only once it has loaded: until then it could fail at length.
        stderr = os.dup(2)
        try:
            self._process = subprocess.Popen(
                [*interpreter.command(), "-m", module, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if piped else subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=[*passed, stderr],
                env=os.environ | _NO_THREADS | {_STDERR: str(stderr)},
                start_new_session=True,  # Ctrl-C and Ctrl-Z are for the job
                preexec_fn=partial(_give_way, oom_group.OomGroup().spare_bytes()),
            )
        finally:
            os.close(stderr)
        assert self._process.stdin
        self._input, self.output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)
        self.pid = self._process.pid
        self.exit_code: int | None = None
        self.running[self.pid] = self

    def tell(self, message: dict[str, Any]) -> None:
        left = json.dumps(message).encode() + b"\n"
        pipe = select.poll()
        with contextlib.suppress(OSError, ValueError):  # it has ended, which is said elsewhere
            pipe.register(self._input, select.POLLOUT)
            while left and pipe.poll(_PATIENCE_S * 1000):
                left = left[os.write(self._input.fileno(), left) :]

    def changed(self, status: int) -> None:
        """Take in what `waitpid` said of it."""
        self._stopped = os.WIFSTOPPED(status)
        if self._stopped:
            if not self._said_stopped:
                say(f"the {self._name} was stopped, and rests until it is continued.")
            self._said_stopped = True
        elif not os.WIFCONTINUED(status):
            self._ended(code := os.waitstatus_to_exitcode(status))
            if code not in (0, GAVE_UP, NO_ROOM):
                how = f"was ended by signal {-code}" if code < 0 else _how_it_failed(code)
                say(f"the {self._name} {how}, so {self._loss}. The job was not touched.")

    def has_ended(self) -> bool:
        if (
            self.exit_code is None
            and (change := os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED))[0]
        ):
            self.changed(change[1])
        return self.exit_code is not None

    def wind_up(self) -> None:
        """Ask it to end, by closing its input."""
        self._input.close()
        if not self.has_ended() and self._stopped:
            self._stopped = False
            os.kill(self.pid, signal.SIGCONT)

    def finish(self, patience_s: float = _PATIENCE_S, quietly: bool = False) -> bool:
        """Wait for it to end. Return whether it did so in good order."""
        began = time.monotonic()
        while not self.has_ended() and time.monotonic() < began + patience_s:
            self.wind_up()
            if relay.must_hurry() and time.monotonic() > began + _HURRIED_S:
                return False
            time.sleep(0.01)
        if self.exit_code is None:
            self.dismiss()
            if not quietly:
                say(f"the {self._name} did not finish in {patience_s:.0f} s, so {self._loss}.")
        return self.exit_code == 0

    def dismiss(self) -> None:
        """End it at once, in silence."""
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the kernel
                self._process.wait(1)
            self._ended(-signal.SIGKILL)

    def _ended(self, exit_code: int) -> None:
        self.exit_code = self._process.returncode = exit_code
        del self.running[self.pid]
        self._input.close()
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)  # a pool's workers would wait for it for ever


def _how_it_failed(exit_code: int) -> str:
    if oom_group.OomGroup().exists:
        return f"failed with status {exit_code} in the memory that the job's container can spare"
    names = {resource.RLIMIT_AS: "-v", resource.RLIMIT_DATA: "-d"}
    tight = [flag for kind, flag in names.items() if resource.getrlimit(kind)[1] >= 0]
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 64:
        tight.append("-n")
    if tight:
        return f"failed with status {exit_code} under `ulimit {tight[0]}`"
    return f"failed with status {exit_code}"


def _give_way(spare_bytes: float) -> None:
    """Between fork and exec. These limits count for each process, so the job's are not touched."""
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGCONT)  # if it is stopped, it could not wind up
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name in ("NOFILE", "FSIZE", "AS", "DATA", "CPU"):
        kind = getattr(resource, f"RLIMIT_{name}")
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (resource.getrlimit(kind)[1],) * 2)
    with contextlib.suppress(ValueError, OSError):
        if spare_bytes == math.inf:  # when memory runs out, the kernel picks us before the job
            Path("/proc/self/oom_score_adj").write_text("1000")
        else:  # it would take the job with us, so an allocation has to fail first
            most_bytes = max(int(spare_bytes), 0) + oom_group.RESERVED_BYTES // 2
            resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))


def settle(handled: Iterable[int] = ()) -> None:
    """The sidecar's end: call it once the imports are done."""
    if stderr := os.environ.pop(_STDERR, None):
        os.dup2(int(stderr), 2)
        os.close(int(stderr))
    # Schedulers signal every process of a job, and the job may well carry on. A handler, unlike
    # SIG_IGN, is not handed down to samplers and ssh.
    for number in relay.RELAYED - relay.FAULTS - set(handled):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, relay.FAULTS)  # a real fault still ends us
