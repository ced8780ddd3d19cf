"""Which processes an agent records. Each one that a scope admits brings its descendants."""

import contextlib
import os
import re
from typing import Any

import psutil

from mlprobe.agents import launchers
from mlprobe.agents.kernel import linux

_CLOCK_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_SPARK_EXECUTOR = re.compile(r"org\.apache\.spark\.\S*ExecutorBackend")
_PART_OF_MLPROBE = re.compile(r" -m mlprobe\.(agents|commands|lab)\.|py-spy record ")
# A process this young may be about to exec the program that is looked for.
_UNSETTLED_S = 3.0


class Scope:
    # The job's own process, if we started it. The agent stays for as long as that lives.
    job_pid = 0
    # Whether processes may have run before the agent did. What they did then is left out.
    joins_late = True
    # How often to look again at the processes that were turned down.
    second_look_us: int | None = None

    def __init__(self, *own_pids: int) -> None:
        self.own_pids = {os.getpid(), *own_pids}

    def admits(self, pid: int, parent_pid: int, born: int) -> bool | None:
        """`None` means that it is too early to say. `born` is in clock ticks since boot."""
        raise NotImplementedError

    def shortfall(self) -> str | None:
        """What was wanted and not recorded, if anything."""
        return None


class Wrapped(Scope):
    """The job that the wrapper started, and its orphans, which become the wrapper's children."""

    joins_late = False

    def __init__(self, job_pid: int, wrapper_pid: int) -> None:
        super().__init__(wrapper_pid)
        self.job_pid = job_pid
        self._wrapper_pid = wrapper_pid
        self._job_began = 0.0
        with contextlib.suppress(psutil.Error):
            self._job_began = psutil.Process(job_pid).create_time()

    def admits(self, pid: int, parent_pid: int, born: int) -> bool | None:
        if pid == self.job_pid or parent_pid != self._wrapper_pid:
            return pid == self.job_pid
        try:
            child = psutil.Process(pid)
            if child.create_time() < self._job_began:  # as after `monitor & exec mlprobe run`
                return False
            command = child.cmdline()
            wrappers = psutil.Process(parent_pid).cmdline()
        except psutil.Error:
            return False
        if not command:  # in the middle of an exec
            return None
        # The wrapper's other children are its witness, live view and collector. Until they exec,
        # they have its own command line.
        return not (command in (wrappers, ["cat"]) or _PART_OF_MLPROBE.search(" ".join(command)))


class Named(Scope):
    """The processes given to `attach`."""

    def __init__(self, pids: list[int], caller_pid: int) -> None:
        super().__init__(*{caller_pid} - set(pids))  # `mlprobe.profile` names its caller
        self._awaited = set(pids)

    def admits(self, pid: int, parent_pid: int, born: int) -> bool:
        named = pid in self._awaited
        self._awaited.discard(pid)  # the next process with this pid is somebody else's
        return named


class Matching(Scope):
    """On a host of `--hosts`: what `--match` picks, or else the executors and ranks of this job."""

    second_look_us = 30_000_000

    def __init__(self, brief: dict[str, Any]) -> None:
        super().__init__(*_ancestors(os.getpid()))
        self._pattern = None if brief["match"] is None else re.compile(brief["match"])
        self._job_born_s = brief["job_born_s"]
        self._job_id = brief["job_id"]
        # If the job's own host is among the hosts, the job already has an agent.
        self._covered = {os.getppid()}
        if brief["pid_space"] == linux.identity("pid"):
            self._covered.add(brief["wrapper"])
        self._found = False
        self._refused: set[str] = set()

    def admits(self, pid: int, parent_pid: int, born: int) -> bool | None:
        born_s = born / _CLOCK_TICKS_PER_S
        if not self._pattern and born_s < self._job_born_s:
            return False
        try:
            process = psutil.Process(pid)
            if not self._is_wanted(process):
                return None if linux.since_boot_s() - born_s < _UNSETTLED_S else False
            covered = self._covered & {pid, *_ancestors(pid)}
            admitted = not covered and self._is_on_this_host(process)
        except (psutil.Error, OSError):
            return False
        self._found |= admitted
        return admitted

    def _is_wanted(self, process: psutil.Process) -> bool:
        line = " ".join(process.cmdline())
        if not line or _PART_OF_MLPROBE.search(line):
            return False
        if self._pattern:
            return bool(self._pattern.search(line))
        return bool(_SPARK_EXECUTOR.search(line)) or launchers.is_rank_of(
            process.environ(), self._job_id
        )

    def _is_on_this_host(self, process: psutil.Process) -> bool:
        """A container with a name and a network of its own is another host."""
        try:
            return any(
                os.path.samefile(f"/proc/{process.pid}/ns/{kind}", f"/proc/self/ns/{kind}")
                for kind in ("uts", "net")
            )
        except PermissionError:
            if process.uids().effective != os.geteuid():
                self._refused.add(process.username())
            return False

    def shortfall(self) -> str | None:
        if self._found:
            return None
        if self._refused:
            user = min(self._refused)
            return f"The processes that match belong to {user}. Connect as that user: {user}@HOST."
        if self._pattern:
            return "No command line on this host fitted --match, so nothing was recorded on it."
        return "No executor or rank started on this host. Choose its processes with --match."


def _ancestors(pid: int) -> list[int]:
    """As far as can be seen: under `hidepid`, another user's process hides its parent."""
    found: list[int] = []
    with contextlib.suppress(psutil.Error):
        while (pid := psutil.Process(pid).ppid()) and pid not in found:
            found.append(pid)
    return found


def scope_of(brief: dict[str, Any]) -> Scope:
    if "pids" in brief:
        return Named(brief["pids"], brief["wrapper"])
    return Matching(brief) if "match" in brief else Wrapped(brief["job"], brief["wrapper"])
