"""Runs a study's job, here in a lab or as one host's part of it, for as long as the study lives.

Its argument is its order, as JSON. When its standard input closes, the study has stopped or died,
and the job is ended. Without an order it describes the machine.
"""

import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlprobe.agents.launch import relay
from mlprobe.errors import MlprobeError, say
from mlprobe.lab.launch import run_lab
from mlprobe.lab.plan import Plan
from mlprobe.recording.schema import SUFFIX
from mlprobe.study.machine import Machine

# A login script may print to standard output too. The recordings follow this line.
ARCHIVE_FOLLOWS = b"--- mlprobe's recordings ---\n"
_MLPROBE = [sys.executable, "-P", "-m", "mlprobe"]


def _when_abandoned(end_job: Callable[[], None]) -> None:
    def watch() -> None:
        while os.read(0, 4096):
            pass
        end_job()

    threading.Thread(target=watch, daemon=True).start()


def _in_lab(train: list[str], order: dict[str, Any]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, relay.AWAITED)
    _when_abandoned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    nodes = order["nodes"]
    return run_lab(Plan(train, order["folder"], [[order["bits_per_s"]] * nodes], [None] * nodes))


def _on_host(train: list[str], order: dict[str, Any]) -> int:
    with tempfile.TemporaryDirectory(prefix="mlprobe-study-") as folder:
        job = subprocess.Popen(
            [*_MLPROBE, "run", "-o", folder, "--", *train],
            env=os.environ | order["environment"],
            stdin=subprocess.DEVNULL,
        )
        _when_abandoned(job.terminate)
        exit_code = job.wait()
        sys.stdout.buffer.write(ARCHIVE_FOLLOWS)
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
            for recording in Path(folder).glob(f"*{SUFFIX}"):
                archive.add(recording, recording.name)
    return exit_code


def main() -> None:
    if not sys.argv[1:]:
        print("\n" + json.dumps(Machine.here()))
        return
    order = json.loads(sys.argv[1])
    attend = _on_host if "environment" in order else _in_lab
    try:
        exit_code = attend([*_MLPROBE, "train", *order["arguments"]], order)
    except MlprobeError as error:
        say(*str(error).split("\n"))
        exit_code = 2
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)


if __name__ == "__main__":
    main()
