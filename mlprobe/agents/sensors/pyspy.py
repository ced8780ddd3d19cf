"""One window of py-spy on one process, and the trace that it leaves."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from mlprobe.agents import linux
from mlprobe.agents.sensors.stack_table import Frame

_THREAD_LABEL = re.compile(r"thread \((?:(\d+)|0x\w+)\)(?:: (.*))?", re.DOTALL)


class Span(NamedTuple):
    """A stack that one thread held. Times count from py-spy's start."""

    tid: int | None  # Python 3.10 and older do not reveal it
    handle: int  # its pthread_t
    thread_name: str
    start_us: int
    end_us: int
    frames: tuple[Frame, ...]


class _Place(msgspec.Struct, gc=False):
    filename: str
    line: int | None = None


class _Event(msgspec.Struct, gc=False):
    args: _Place
    name: str
    ph: str
    tid: int
    ts: int


def find_program() -> str | None:
    """Ours first: it is installed beside mlprobe, which need not be on the PATH."""
    folders = [
        sysconfig.get_path("scripts"),
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts", "posix_user"),
        *os.get_exec_path(),
    ]
    return shutil.which("py-spy", path=os.pathsep.join(folders))


class Window:
    """py-spy writes its trace only as it exits, so a long run is recorded in windows."""

    def __init__(self, program: str, pid: int, rate_hz: int, started_us: int) -> None:
        self.rate_hz = rate_hz
        self.started_us = started_us
        self.cpu_s = 0.0
        # In memory: they need no disk, and leave nothing behind.
        self._trace = os.memfd_create("trace")
        self._log = os.memfd_create("log")
        self._process = subprocess.Popen(
            [
                *(program, "record", "--pid", str(pid), "--rate", str(rate_hz)),
                *("--nonblocking", "--idle", "--threads", "--full-filenames"),
                *("--format", "chrometrace", "--output", f"/proc/self/fd/{self._trace}"),
            ],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[self._trace],
            env={},
            preexec_fn=lambda: linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL),
        )

    @property
    def log(self) -> str:
        return os.pread(self._log, 1 << 16, 0).decode(errors="replace")

    @property
    def sampling(self) -> bool:
        return "Sampling process" in self.log

    def interrupt(self) -> None:
        """SIGINT makes it write the trace; any other signal loses it."""
        if self._process.returncode is None:
            os.kill(self._process.pid, signal.SIGINT)

    def has_exited(self) -> bool:
        if self._process.returncode is None:
            pid, status, usage = os.wait4(self._process.pid, os.WNOHANG)
            if pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.cpu_s = usage.ru_utime + usage.ru_stime
        return self._process.returncode is not None

    def close(self) -> list[Span]:
        self._process.kill()
        self._process.wait()
        trace = os.pread(self._trace, os.fstat(self._trace).st_size, 0)
        os.close(self._trace)
        os.close(self._log)
        with contextlib.suppress(msgspec.DecodeError):
            return list(parse_trace(trace))
        return []


def parse_trace(trace: bytes) -> Iterator[Span]:
    """Turn the events, which push and pop frames as a stack changes, into whole stacks."""
    stacks: dict[int, list[Frame]] = {}
    since_us: dict[int, int] = {}
    for event in msgspec.json.decode(trace, type=list[_Event]):
        stack = stacks.setdefault(event.tid, [])
        # The root frame names the thread. A thread with nothing above it is not running Python.
        if len(stack) > 1 and event.ts > since_us[event.tid]:
            label = _THREAD_LABEL.fullmatch(stack[0].function)
            tid, name = label.groups() if label else (None, None)
            yield Span(
                int(tid) if tid else None,
                event.tid,
                name or "",
                since_us[event.tid],
                event.ts,
                tuple(stack[1:]),
            )
        since_us[event.tid] = event.ts
        if event.ph == "B":
            stack.append(Frame(event.name, event.args.filename, event.args.line or 0))
        elif stack:
            stack.pop()
