"""A temporary folder that goes away however the launcher ends."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Its input closes when the launcher dies. The pause lets the job's processes stop writing.
_SWEEP = 'read _; sleep 1; rm -rf -- "$0"'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix="mlprobe-train-") as folder,
        subprocess.Popen(
            ["/bin/sh", "-c", _SWEEP, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that it outlives a kill of the launcher's whole group
        ) as sweeper,
    ):
        try:
            yield Path(folder)
        finally:
            sweeper.kill()
