"""Records the process that asks for it, with its children, for `mlprobe.profile`."""

import contextlib
import linecache
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from mlprobe.agents.kernel import headroom, linux
from mlprobe.agents.launch import wrapper, yama
from mlprobe.agents.launch.sidecar import Sidecar
from mlprobe.agents.recording_file import RecordingFile
from mlprobe.errors import MlprobeError

# The agent loads in a fraction of a second, unless its files are on a slow share.
_LOADING_S = 30.0
_LOOK_S = 0.01
# The agent reads its brief a byte at a time.
_MOST_CELL_CHARACTERS = 500_000
_AGENT_PID = "MLPROBE_AGENT_PID"


class SelfRecording:
    def __init__(self, folder: Path) -> None:
        """It has begun when this returns. If this raises, nothing is left of it."""
        if (tasks := headroom.tasks(os.getpid())).spare_for_agent < 1:
            raise MlprobeError(f"{tasks}, which leaves no room for an agent")
        node = socket.gethostname()
        with ExitStack() as undo:
            self._file = wrapper.open_recording(folder, node)
            undo.callback(os.close, self._file.descriptor)
            with ExitStack() as if_it_fails:
                if_it_fails.callback(self._file.discard)
                self._agent = wrapper.start_agent(self._file, {})
                if_it_fails.callback(self._end, self._agent)
                if yama.ptrace_scope() == 1:
                    undo.enter_context(_readable_by(self._agent.pid))
                own = {"pids": [os.getpid()], "wrapper": os.getpid(), "job_id": None}
                self._agent.tell(own | {"node": node, "command": sys.orig_argv, "cells": _cells()})
                _await_header(self._agent, self._file)
                if_it_fails.pop_all()
            self._undo = undo.pop_all()

    def stop(self, exit_code: int) -> Path | None:
        """Return the recording, if there is one."""
        with self._undo:
            try:
                # Forks hold the agent's pipe open too, so closing it would tell the agent nothing.
                self._agent.tell({"exit_code": exit_code, "ended": time.monotonic()})
                with contextlib.suppress(ChildProcessError):
                    self._agent.finish()
            finally:
                self._end(self._agent)
            return self._file.keep()

    @staticmethod
    def _end(agent: Sidecar) -> None:
        try:
            if not agent.has_ended():
                agent.dismiss()
        except ChildProcessError:  # the program ignores SIGCHLD, or has reaped it
            Sidecar.running.pop(agent.pid, None)


def _cells() -> dict[str, str]:
    """A notebook's cells are in no file. Python keeps them, without a time, for tracebacks."""
    cells, left = {}, _MOST_CELL_CHARACTERS
    for name, entry in reversed(list(linecache.cache.items())):
        match entry:
            case (int(length), None, list(lines), _) if length <= left and name != "<string>":
                cells[name], left = "".join(lines), left - length
    return cells


def _await_header(agent: Sidecar, file: RecordingFile) -> None:
    deadline = time.monotonic() + _LOADING_S
    while not os.fstat(file.descriptor).st_size:
        if agent.has_ended() or time.monotonic() > deadline:
            raise MlprobeError("the agent did not start")
        time.sleep(_LOOK_S)


@contextlib.contextmanager
def _readable_by(agent_pid: int) -> Iterator[None]:
    """Yama lets each process name one reader. Forks and new Pythons have to name it again."""
    hooked = yama.with_hook(dict(os.environ), agent_pid)
    before = {name: os.environ.get(name) for name in ("PYTHONPATH", _AGENT_PID)}
    os.environ.update({name: hooked[name] for name in before})
    _name_the_reader()
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) == hooked[name]:  # or the program has set its own since
                os.environ.pop(name) if value is None else os.environ.update({name: value})
        linux.prctl(linux.PR_SET_PTRACER, 0)
        _name_the_reader()  # that of `mlprobe run`, if we are under it


def _name_the_reader() -> None:
    if (pid := os.environ.get(_AGENT_PID, "")).isdecimal():
        linux.prctl(linux.PR_SET_PTRACER, int(pid))


os.register_at_fork(after_in_child=_name_the_reader)
