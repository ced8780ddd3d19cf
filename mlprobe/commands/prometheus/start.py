"""The wrapper's end of `run --prometheus`."""

import contextlib
import os
import socket
from pathlib import Path

from mlprobe.agents.kernel import headroom
from mlprobe.agents.launch.sidecar import Sidecar
from mlprobe.agents.recording_file import RecordingFile
from mlprobe.errors import say

# It needs milliseconds, or the time to load if the job was brief. This is for a dead file system.
_FINISH_S = 5.0


class Publisher:
    def __init__(self, path: Path, folder: Path, has_hosts: bool) -> None:
        """Call before the job starts, so that no folder appears while it makes the same one."""
        self._path, self._folder = os.path.realpath(path), os.path.abspath(folder)
        self._has_hosts = has_hosts
        self.sidecar: Sidecar | None = None
        if path.suffix != ".prom":
            say(f"node_exporter reads only files that end in .prom, and {path} does not.")
        umask = os.umask(0o022)  # node_exporter is another user
        with contextlib.suppress(OSError):  # the writer says why it cannot write
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        os.umask(umask)

    def start(self, recording: RecordingFile) -> None:
        self._recording = recording
        if (tasks := headroom.tasks(os.getpid())).spare < 1:
            say(f"{tasks}, so there is no Prometheus file. The job may need the rest.")
        else:
            self.sidecar = self._writer()

    def end(self, exit_code: int) -> None:
        """Call once the recordings are whole."""
        if not self.sidecar:
            return
        # One that was killed has left figures of a running job, which a new one takes back.
        writer = self._writer() if self.sidecar.has_ended() else self.sidecar
        writer.tell({"exit_code": exit_code})
        writer.finish(_FINISH_S)

    def _writer(self) -> Sidecar:
        descriptor = self._recording.descriptor
        places = [self._path, self._folder, self._recording.path.name, descriptor]
        return Sidecar(
            *("writer of the Prometheus file", "the file is out of date", f"{__package__}.writer"),
            arguments=[*places, socket.gethostname(), os.getpid(), int(self._has_hosts)],
            passed=[descriptor],
        )
