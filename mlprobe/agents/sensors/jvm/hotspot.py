"""HotSpot's attach mechanism, which is what `jcmd` speaks.

A JVM opens its command socket when it gets SIGQUIT and finds a marker file. The same signal kills a
JVM that has no handler for it. One that misses the marker, has attaching turned off or has listened
before prints all its threads. So the signal is sent only when none of that can happen.
"""

import contextlib
import os
import re
import signal
import socket
import struct
import time
from collections.abc import Generator
from pathlib import Path
from typing import TypeVar

import psutil

from mlprobe.agents.kernel import headroom
from mlprobe.agents.sensors.jvm.scratch import SeenBy
from mlprobe.agents.sensors.sensor import Unavailable

_Answer = TypeVar("_Answer")
# An exchange with a JVM that hardly blocks. While it waits it yields what is wrong, or "".
Talk = Generator[str, None, _Answer]

_OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
# Options that turn attaching off, or that name a file of more options which might.
_DOUBTFUL = re.compile(r"\+DisableAttachMechanism|-XX:(Flags|VMOptionsFile)=|(^|\s)@")
_CAPABILITIES = re.compile(rb"sun\.rt\.jvmCapabilities\0+([01])")
_QUIT = 1 << (signal.SIGQUIT - 1)
_STOPPED = "It was stopped, and so was left alone."
# The marker must last this long before it is relied on. Some jobs keep clearing /tmp.
_MARKER_TRIAL_S = 0.5
# A JVM that is running opens its socket within milliseconds, unless it cannot.
_OPENING_S = 30.0
# Most answers come within this time. Waiting saves a tick each, and ticks can be far apart.
_PROMPT_S = 0.03
_LOOK_AGAIN_S, _LONGEST_WAIT_S = 1.0, 30.0


def pause(seconds: float, why: str = "") -> Talk[None]:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield why


class Jvm:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._proc = Path(f"/proc/{pid}")
        status = self._status()
        if [int(status[key].split()[1]) for key in ("Uid", "Gid")] != [os.geteuid(), os.getegid()]:
            raise Unavailable("It belongs to another user or group. Run mlprobe as that user.")
        pids = status.get("NSpid", str(pid)).split()
        self.has_own_pids = len(pids) > 1
        self._tmp = SeenBy(pid, "/tmp")  # whatever java.io.tmpdir says
        self._socket = self._tmp.path / f".java_pid{pids[-1]}"
        self._marker = self._tmp.path / f".attach_pid{pids[-1]}"
        # Held open, the socket can still be reached after the job has cleared /tmp.
        self._held_socket: int | None = None

    def thread_names(self) -> set[str]:
        names = set()
        for path in self._proc.glob("task/*/comm"):
            with contextlib.suppress(OSError):  # it has just ended
                names.add(path.read_text(errors="replace").strip())
        return names

    def inner_tid(self, tid: int) -> int:
        """A thread's id as the JVM itself knows it."""
        return int(self._status(f"task/{tid}/").get("NSpid", str(tid)).split()[-1])

    def open_socket(self) -> Talk[None]:
        wait_s = _LOOK_AGAIN_S
        while not self._socket.exists():
            if why := self._why_not_now():
                yield from pause(wait_s, why)
                wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
            else:
                yield from self._ask_for_socket()
        self._held_socket = os.open(self._socket, os.O_PATH | os.O_NOFOLLOW)

    def command(self, line: str) -> Talk[str]:
        """Run a diagnostic command, and return what it printed."""
        while self._is_stopped():
            yield from pause(_LOOK_AGAIN_S, _STOPPED)
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(_PROMPT_S)
            channel.connect(f"/proc/self/fd/{self._held_socket}")
            credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("3i", credentials)[0] != self.pid:
                self._drop_socket()
                raise Unavailable("Another container's JVM has its socket: give each its own /tmp.")
            channel.sendall(b"1\0jcmd\0" + os.fsencode(line) + b"\0\0\0")
            answer = b""
            while True:
                try:
                    if not (more := channel.recv(1 << 16)):
                        return os.fsdecode(answer).partition("\n")[2]
                    answer += more
                except (TimeoutError, BlockingIOError):
                    channel.setblocking(False)
                    yield ""

    def close(self, ended: bool) -> None:
        if ended and self._held_socket is not None:
            with contextlib.suppress(OSError):  # only a JVM that was killed leaves its socket
                if os.path.samestat(os.fstat(self._held_socket), self._socket.lstat()):
                    self._socket.unlink()
        self._drop_socket()
        self._tmp.close()

    def _drop_socket(self) -> None:
        if self._held_socket is not None:
            os.close(self._held_socket)
            self._held_socket = None

    def _ask_for_socket(self) -> Talk[None]:
        self._marker.unlink(missing_ok=True)
        self._marker.touch(0o600, exist_ok=False)
        try:
            yield from pause(_MARKER_TRIAL_S)
            if self._why_not_now() or self._socket.exists():
                return
            if not self._marker.exists():
                yield from pause(
                    _LOOK_AGAIN_S, "The job keeps clearing /tmp, which attaching uses."
                )
                return
            os.kill(self.pid, signal.SIGQUIT)
            deadline = time.monotonic() + _OPENING_S
            time.sleep(_PROMPT_S)
            while not self._socket.exists():
                if self._may_yet_take_signal():
                    deadline = time.monotonic() + _OPENING_S
                elif time.monotonic() > deadline:
                    raise Unavailable("It did not open its socket in /tmp.")
                yield ""
        finally:
            with contextlib.suppress(OSError):
                if self._socket.exists() or not self._may_yet_take_signal():
                    self._marker.unlink()

    def _why_not_now(self) -> str | None:
        """What stands in the way and may pass. What will not pass is raised."""
        if self._is_stopped():
            return _STOPPED
        names = self.thread_names()
        if "Attach Listener" in names:
            return "Its socket in /tmp is gone, and asking for another could print its threads."
        if not self._allows_attaching():
            raise Unavailable("It may have attaching turned off. Drop -XX:+DisableAttachMechanism.")
        handles_quit = int(self._status()["SigCgt"], 16) & _QUIT
        if not (handles_quit and {"VM Thread", "Signal Dispatch"} <= names):
            return "It is not a HotSpot JVM that handles SIGQUIT, so it was left alone."
        if not headroom.disk_bytes(self.pid, "/tmp"):
            return "Its /tmp, which attaching uses, is full or read-only."
        return None

    def _status(self, within: str = "") -> dict[str, str]:
        lines = (self._proc / f"{within}status").read_text(errors="replace").splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}

    def _is_stopped(self) -> bool:
        return self._status()["State"][0] in "Tt"

    def _may_yet_take_signal(self) -> bool:
        """So it is with one that was stopped or frozen at that instant. It needs the marker."""
        try:
            status = self._status()
        except OSError:
            return False
        pending = int(status.get("ShdPnd", "0"), 16) & _QUIT
        return status["State"][0] in "Tt" or (bool(pending) and status["State"][0] != "Z")

    def _allows_attaching(self) -> bool:
        # The JVM states this among its performance counters, unless those are off too.
        mapped = re.search(rb" (/\S*/hsperfdata_\S+)\n", (self._proc / "maps").read_bytes())
        with contextlib.suppress(OSError):
            counters = Path(f"{self._proc}/root{os.fsdecode(mapped[1])}") if mapped else None
            if counters and (stated := _CAPABILITIES.search(counters.read_bytes())):
                return stated[1] == b"1"
        process = psutil.Process(self.pid)
        options = [*process.cmdline(), *(process.environ().get(n, "") for n in _OPTION_VARIABLES)]
        return not _DOUBTFUL.search(" ".join(options))
