"""HotSpot's attach mechanism, which is what `jcmd` speaks.

A JVM opens its command socket when it gets SIGQUIT and finds a marker file. The same signal kills
a JVM that has no handler for it, and makes one with attaching turned off print all its threads. So
it is sent only when neither can happen.
"""

import contextlib
import glob
import os
import re
import signal
import socket
import struct
from collections.abc import Generator
from pathlib import Path

import psutil

from mlprobe.agents.sensors.sensor import Unavailable

_OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
# Options that turn attaching off, or that name a file of more options which might.
_DOUBTFUL = re.compile(r"\+DisableAttachMechanism|-XX:(Flags|VMOptionsFile)=|(^|\s)@")
_CAPABILITIES = re.compile(rb"sun\.rt\.jvmCapabilities\0+([01])")


class Jvm:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._proc = Path(f"/proc/{pid}")
        status = dict(
            line.split(":", 1) for line in (self._proc / "status").read_text().splitlines()
        )
        self._inner_pid = status.get("NSpid", str(pid)).split()[-1]
        self._user = int(status["Uid"].split()[1])
        self._handles_quit = bool(int(status["SigCgt"], 16) >> (signal.SIGQUIT - 1) & 1)
        self.root = self._proc / "root"
        self._socket = self.root / f"tmp/.java_pid{self._inner_pid}"

    def open_socket(self) -> Generator[None, None, None]:
        """Yields until the JVM listens."""
        if self._socket.exists():
            return
        self._check_safe()
        marker = Path(os.path.realpath(self.root), f"tmp/.attach_pid{self._inner_pid}")
        # Through /proc, so that the JVM surely sees it. By its own name, it outlives the JVM.
        (self.root / "tmp" / marker.name).touch(0o600)
        try:
            os.kill(self._pid, signal.SIGQUIT)
            while not self._socket.exists():
                yield
        finally:
            for path in (self.root / "tmp" / marker.name, marker):
                with contextlib.suppress(OSError):
                    path.unlink()

    def command(self, line: str) -> Generator[None, None, str]:
        """Yields until the JVM has answered a diagnostic command."""
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(self._socket))
            credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("3i", credentials)[0] != self._pid:
                raise Unavailable("Another container's JVM has its socket: give each its own /tmp.")
            channel.sendall(b"1\0jcmd\0" + os.fsencode(line) + b"\0\0\0")
            answer = b""
            while True:
                try:
                    if not (more := channel.recv(4096, socket.MSG_DONTWAIT)):
                        return os.fsdecode(answer).partition("\n")[2]
                    answer += more
                except BlockingIOError:
                    yield

    def _check_safe(self) -> None:
        names = {Path(path).read_text().strip() for path in glob.glob(f"{self._proc}/task/*/comm")}
        if not (self._handles_quit and {"VM Thread", "Signal Dispatch"} <= names):
            raise Unavailable("It is not a HotSpot JVM that handles SIGQUIT, so it was left alone.")
        if self._user != os.geteuid():
            raise Unavailable("It belongs to another user. Run mlprobe as that user.")
        if not self._allows_attaching():
            raise Unavailable("It may have attaching turned off. Drop -XX:+DisableAttachMechanism.")

    def _allows_attaching(self) -> bool:
        process = psutil.Process(self._pid)
        # The JVM states this among its performance counters, unless those are off too.
        for mapping in process.memory_maps():
            if "/hsperfdata_" in mapping.path:
                counters = (self.root / mapping.path.lstrip("/")).read_bytes()
                if stated := _CAPABILITIES.search(counters):
                    return stated[1] == b"1"
        options = [*process.cmdline(), *(process.environ().get(n, "") for n in _OPTION_VARIABLES)]
        return not _DOUBTFUL.search(" ".join(options))
