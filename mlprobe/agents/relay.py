"""Stands between the job and whoever signals it, so that each signal arrives exactly once."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path
from signal import Signals
from typing import NoReturn

ENDING = {Signals.SIGINT, Signals.SIGTERM, Signals.SIGHUP, Signals.SIGQUIT}
_STOPPING = {Signals.SIGTSTP, Signals.SIGTTIN, Signals.SIGTTOU}
RELAYED = (
    ENDING
    | _STOPPING
    | {Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGWINCH, Signals.SIGCONT}
)
AWAITED = RELAYED | {Signals.SIGCHLD}

# A sender that walks a group or a cgroup may reach us a moment before it reaches the witness.
_BROADCAST_S = 0.02


class Witness:
    """An idle process in our process group, with every relayed signal blocked.

    A signal does not say whether it was sent to us or to the whole group, as Ctrl-C and `killpg`
    are. If it is pending on the witness too, it went to the group, and the job already has it.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):
            # It inherits our blocked signals, and ends when we do, as its input closes.
            self._process = subprocess.Popen(
                ["cat"],
                executable=shutil.which("cat", path=os.defpath),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self.pid = self._process.pid if self._process else 0

    def pending(self) -> set[int]:
        try:
            status = Path(f"/proc/{self.pid}/status").read_text()
            bits = int(status.split("ShdPnd:")[1].split()[0], 16)
        except (OSError, IndexError):
            return set()
        return {number for number in RELAYED if bits >> (number - 1) & 1}

    def dismiss(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


class Relay:
    """Make one with the `AWAITED` signals blocked, before the job starts."""

    def __init__(self) -> None:
        self._witness = Witness()

    def wait(self, job: int, agent: int | None) -> tuple[int, int | None]:
        """Pass signals on until the job ends. Return its exit code, and the agent's if it ended."""
        agent_code = None
        asked_to_stop = job_stopped = False
        while True:
            # As a subreaper we also collect the job's orphans here.
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                job_stopped = os.WIFSTOPPED(status) if pid == job else job_stopped
            elif pid == job:
                self._witness.dismiss()
                return os.waitstatus_to_exitcode(status), agent_code
            elif pid == agent:
                agent_code = os.waitstatus_to_exitcode(status)
            elif pid == 0 and asked_to_stop and job_stopped:
                # The shell watches us, not the job. A job stopped by its own pid is not mirrored:
                # whoever continues it would leave us stopped for good.
                asked_to_stop = False
                _raise(Signals.SIGTSTP)
            elif pid == 0 and (number := signal.sigwait(AWAITED)) != Signals.SIGCHLD:
                asked_to_stop |= bool(self._pass_on(number, job) & _STOPPING)

    def _pass_on(self, first: int, job: int) -> set[int]:
        time.sleep(_BROADCAST_S)
        received = [first]
        while more := signal.sigtimedwait(RELAYED, 0):
            received.append(more.si_signo)
        if broadcast := self._witness.pending():
            used, self._witness = self._witness, Witness()
            used.dismiss()
        with contextlib.suppress(OSError):
            shares_group = os.getpgid(job) == os.getpgrp()
            for number in received:
                if number not in broadcast or not shares_group:
                    os.kill(job, number)
        return set(received)


def exit_like(exit_code: int) -> NoReturn:
    """End with this status or, if it is negative, by that signal."""
    if exit_code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would overwrite the job's
        _raise(-exit_code)
        exit_code = 128 - exit_code  # a container's first process is immune to its own signals
    os._exit(exit_code)


def _raise(number: int) -> None:
    """Take the signal's default action."""
    with contextlib.suppress(OSError):  # SIGKILL has no other
        signal.signal(number, signal.SIG_DFL)
    blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
