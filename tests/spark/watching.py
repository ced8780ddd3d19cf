"""What the JVM and Spark tests need to know of a run while it goes on, and afterwards."""

import contextlib
import subprocess
from pathlib import Path

import psutil

from mlprobe.agents.sensors.jvm.scratch import PLACES
from mlprobe.errors import MlprobeError
from mlprobe.recording import staging
from mlprobe.recording.chunks import ChunkFile
from tests.harness import MLPROBE, require, summary_in

PRIVATE = ["unshare", "--user", "--map-root-user", "--mount"]


def require_namespaces():
    require(subprocess.run([*PRIVATE, "true"]).returncode == 0, "user namespaces")


@contextlib.contextmanager
def running(folder, *command, **options):
    """`mlprobe run`, with the job's standard output in a pipe. A failed test leaves nothing on."""
    arguments = [*MLPROBE, "run", "-o", folder, "--", *command]
    with psutil.Popen(
        list(map(str, arguments)), stdout=subprocess.PIPE, text=True, **options
    ) as run:
        try:
            yield run
        finally:
            with contextlib.suppress(psutil.Error):
                for process in [*run.children(recursive=True), run]:
                    with contextlib.suppress(psutil.Error):
                        process.kill()


def cells(folder, table):
    """A table's rows so far, end to end."""
    with contextlib.suppress(StopIteration, MlprobeError):
        recording = ChunkFile(next(iter(staging.recordings_in(folder))))
        return [cell for chunk in recording.chunks() for cell in chunk.get(table, [])]
    return []


def jvms_of(run):
    found = []
    for process in run.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * (process.name() == "java" != process.parent().name())
    return found


def agent_of(run):
    (agent,) = (p for p in run.children() if "agents.agent" in " ".join(p.cmdline()))
    return agent


def folders_of(pid):
    return [path for place in PLACES for path in Path(place).glob(f"mlprobe-*-{pid}.*")]


def sensor(folder, name):
    (row,) = (row for row in summary_in(folder)["sensors"] if row["name"] == name)
    return row["state"], row["reason"] or ""
