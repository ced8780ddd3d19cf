"""The job's own process: what it inherits, and how a process turns into it."""

import errno
import os
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from mlprobe import interpreter
from mlprobe.errors import say


@dataclass
class Job:
    """Make one before changing anything that a child inherits."""

    command: list[str]
    environment: dict[str, str] = field(default_factory=interpreter.original_environment)
    cgroup: str = ""  # one for the job alone, in the lab
    _blocked: set[Any] = field(default_factory=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, []))
    _on_child: Any = field(default_factory=lambda: signal.getsignal(signal.SIGCHLD))

    def become(self, environment: dict[str, str], failed: int | None = None) -> NoReturn:
        """Exec the command, or end as a shell would and write a byte to `failed`."""
        status, why = 126, "it could not be started"
        try:
            self._exec(environment)
        except (FileNotFoundError, ValueError):
            status, why = 127, "command not found"
        except OSError as error:
            why = str(error.strerror)
        finally:
            try:
                say(f"cannot run {self.command[0]}: {why}")
                if failed is not None:
                    os.write(failed, b"!")
            finally:
                os._exit(status)

    def run_unrecorded(self, why: str) -> NoReturn:
        """Hand this process over to the job, so that nothing of ours remains."""
        say(f"{why}. The job runs unrecorded.")
        self.become(self.environment)

    def _exec(self, environment: dict[str, str]) -> None:
        if self.cgroup:
            Path(self.cgroup, "cgroup.procs").write_text("0")
        signal.signal(signal.SIGCHLD, self._on_child)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_IGN)  # drops one that a message raised
            signal.signal(ignored_by_python, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        try:
            os.execvpe(self.command[0], self.command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script without `#!`, which a shell would run itself.
            os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *self.command], environment)
