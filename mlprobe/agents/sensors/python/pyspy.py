"""One window of py-spy on one process, and the trace that it leaves."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import msgspec

from mlprobe.agents.kernel import linux
from mlprobe.agents.sensors.stack_table import Frame

_COUNTS = re.compile(r"Samples: (\d+) Errors: (\d+)")
# A thread's root does change, as when Python shuts down, but then for longer than this.
_CUT_ROUNDS = 3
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
        self.accident = ""  # what was done to it from outside
        with contextlib.ExitStack() as files:
            # In memory: they need no disk, and leave nothing behind.
            self._trace = linux.memory_file("trace")
            files.callback(os.close, self._trace)
            self._log = linux.memory_file("log")
            files.callback(os.close, self._log)
            self._process = self._start(program, pid, rate_hz)
            self._files = files.pop_all()

    def _start(self, program: str, pid: int, rate_hz: int) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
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
            pid, status, usage = os.wait4(self._process.pid, os.WNOHANG | os.WUNTRACED)
            if pid and os.WIFSTOPPED(status):
                self.accident = "was stopped"
                os.kill(pid, signal.SIGKILL)
            elif pid:
                if os.WIFSIGNALED(status) and not self.accident:
                    self.accident = f"was killed by signal {os.WTERMSIG(status)}"
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.cpu_s = usage.ru_utime + usage.ru_stime
        return self._process.returncode is not None

    def close(self) -> list[Span]:
        self._process.kill()
        self._process.wait()
        trace = os.pread(self._trace, os.fstat(self._trace).st_size, 0)
        self._files.close()
        with contextlib.suppress(msgspec.DecodeError):
            return list(parse_trace(trace))
        return []


def count_rounds(log: str, spans: list[Span], rate_hz: int) -> tuple[int, int]:
    """How many times py-spy read the process, and how many of those it lost or cut.

    It walks a stack from the innermost frame, so one that changes meanwhile fails, or comes back
    without its root. Its last line counts only the failures.
    """
    by_thread: defaultdict[int, list[Span]] = defaultdict(list)
    for span in spans:
        by_thread[span.handle].append(span)
    cut = max((_cut_rounds(own, rate_hz) for own in by_thread.values()), default=0)
    stacks, errors = map(int, counts.groups()) if (counts := _COUNTS.search(log)) else (0, 0)
    # It counts each thread's stack as a sample, but a failed round as one error.
    read = round(stacks / max(len(by_thread), 1))
    return read + errors, errors + min(cut, read)


def _cut_rounds(spans: list[Span], rate_hz: int) -> int:
    stretches = [
        (root, sum(span.end_us - span.start_us for span in group) * rate_hz / 1e6)
        for root, group in groupby(spans, key=lambda span: span.frames[0][:2])
    ]
    totals: Counter[object] = Counter()
    for root, rounds in stretches:
        totals[root] += round(rounds)
    usual = totals.most_common(1)[0][0]
    # The trace stretches a stack over the failed rounds after it, so each counts once.
    return sum(root != usual and rounds < _CUT_ROUNDS + 0.5 for root, rounds in stretches)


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
