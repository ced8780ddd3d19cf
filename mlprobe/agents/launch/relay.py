"""Stands between the job and whoever signals it, so that each signal arrives exactly once."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from signal import Signals
from typing import NoReturn

from mlprobe.agents.kernel import headroom, linux
from mlprobe.errors import cause_of, say

ENDING = {Signals.SIGINT, Signals.SIGTERM, Signals.SIGHUP, Signals.SIGQUIT}
# A scheduler follows these with a KILL, which would take the place of the job's own status.
FINAL = {Signals.SIGTERM, Signals.SIGQUIT}
STOPPING = {Signals.SIGTSTP, Signals.SIGTTIN, Signals.SIGTTOU}
# Every signal that can be caught: schedulers warn with XCPU, URG and real-time signals too.
RELAYED = signal.valid_signals() - {Signals.SIGKILL, Signals.SIGSTOP, Signals.SIGCHLD}
AWAITED = RELAYED | {Signals.SIGCHLD}
FAULTS = {Signals.SIGSEGV, Signals.SIGBUS, Signals.SIGFPE, Signals.SIGILL, Signals.SIGTRAP}
_FROM_A_TERMINAL = STOPPING | {Signals.SIGINT, Signals.SIGQUIT, Signals.SIGWINCH}
_SI_KERNEL = 0x80

# A sender that walks a group or a cgroup may reach us a moment before it reaches the witness.
_BROADCAST_S = 0.02


class SignalWitness:
    """An idle process in our process group, with every relayed signal blocked.

    A signal does not say whether it was sent to us or to the whole group, as Ctrl-C and `killpg`
    are. If it is pending on the witness too, it went to the group, and the job already has it.
    """

    def __init__(self) -> None:
        # It inherits our blocked signals, and ends when we do, even if it is stopped then.
        self._process = subprocess.Popen(
            ["cat"],
            executable=shutil.which("cat", path=os.defpath),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            preexec_fn=lambda: linux.prctl(linux.PR_SET_PDEATHSIG, Signals.SIGKILL),
        )
        self.pid = self._process.pid

    def pending(self) -> set[int]:
        return linux.pending_signals(self.pid) & RELAYED

    def dismiss(self) -> None:
        self._process.kill()
        self._process.communicate()


class Relay:
    """Make one with the `AWAITED` signals blocked, before the job starts."""

    def __init__(self, with_witness: bool = True) -> None:
        self._witness = self._new_witness() if with_witness else None
        self._early: set[int] = set()
        self.received: set[int] = set()

    def expect_job(self) -> None:
        """Call just before the fork. What has come by now misses the job, however it was sent."""
        self._early = set(signal.sigpending())

    def wait(self, job: int, on_other_child: Callable[[int, int], None]) -> int:
        """Pass signals on until the job ends, and return its exit code."""
        asked_to_stop = job_stopped = False
        while True:
            # As a subreaper we also collect the job's orphans here.
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            ended = not (os.WIFSTOPPED(status) or os.WIFCONTINUED(status))
            if pid == job and ended:
                return os.waitstatus_to_exitcode(status)
            if pid == job:
                job_stopped = os.WIFSTOPPED(status)
            elif self._witness and pid == self._witness.pid:
                if ended:
                    self.dismiss_witness()
                    self._witness = self._new_witness()
            elif pid:
                on_other_child(pid, status)
            elif asked_to_stop and job_stopped:
                # The shell watches us, not the job. A job stopped by its own pid is not mirrored:
                # whoever continues it would leave us stopped for good.
                asked_to_stop = False
                _raise(Signals.SIGTSTP)
            elif (first := next_signal()).si_signo != Signals.SIGCHLD:
                numbers = self._pass_on(first, job)
                self.received |= numbers
                asked_to_stop |= bool(numbers & STOPPING)

    def dismiss_witness(self) -> None:
        if self._witness:
            self._witness.dismiss()
        self._witness = None

    @staticmethod
    def _new_witness() -> SignalWitness | None:
        try:
            if (tasks := headroom.tasks(os.getpid())).spare_for_agent >= 1:
                return SignalWitness()
            why = str(tasks)
        except Exception as error:
            why = cause_of(error)
        say(f"{why}. From here, the job may get a signal to its process group twice.")
        return None

    def _pass_on(self, first: signal.struct_siginfo, job: int) -> set[int]:
        time.sleep(_BROADCAST_S)
        received, broadcast = [first, *_waiting()], set[int]()
        # A pending signal cannot be cleared from outside, so a witness serves once. What comes
        # while its successor starts is taken now, and judged by both.
        while self._witness and self._witness.pending():
            used, self._witness = self._witness, self._new_witness()
            broadcast |= used.pending()
            used.dismiss()
            received += _waiting()
        if not self._witness:
            from_kernel = {one.si_signo for one in received if one.si_code == _SI_KERNEL}
            broadcast |= from_kernel & _FROM_A_TERMINAL
        broadcast, self._early = broadcast - self._early, set()
        with contextlib.suppress(OSError):
            shares_group = os.getpgid(job) == os.getpgrp()
            for one in received:
                # The job may signal its parent, as Xvfb does when it is ready. It wants no echo.
                if one.si_pid != job and (one.si_signo not in broadcast or not shares_group):
                    os.kill(job, one.si_signo)
        return {one.si_signo for one in received}


def next_signal() -> signal.struct_siginfo:
    """Wait for one of the `AWAITED`."""
    while _is_about_us(received := signal.sigwaitinfo(AWAITED)):
        pass
    return received


def _waiting() -> list[signal.struct_siginfo]:
    taken = iter(lambda: signal.sigtimedwait(RELAYED, 0), None)
    return [one for one in taken if one and not _is_about_us(one)]


def _is_about_us(received: signal.struct_siginfo) -> bool:
    """Our own write to a closed pipe or past `ulimit -f`, or our own CPU time."""
    if received.si_signo in (Signals.SIGPIPE, Signals.SIGXFSZ):
        return received.si_pid == os.getpid()
    return received.si_signo == Signals.SIGXCPU and received.si_code == _SI_KERNEL


def keep_pending(received: Iterable[int]) -> None:
    """Once the job has ended: put back the `FINAL` signals that were passed on, still blocked."""
    for number in FINAL.intersection(received):
        os.kill(os.getpid(), number)


def must_hurry() -> bool:
    """Whether a KILL may be on its way, so that the job's status has to be returned at once."""
    return not FINAL.isdisjoint(signal.sigpending())


def arrives(numbers: Iterable[int], within_s: float) -> bool:
    """Sleep, then take one of these blocked signals if it is there."""
    # A waiting `sigtimedwait` returns rubbish if the process is stopped past its deadline.
    time.sleep(within_s)
    return signal.sigtimedwait(numbers, 0) is not None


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
