"""Starts a command in a network namespace of its own, and ends all that it leaves."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

from mlprobe.agents.kernel import linux

JOBS = Path(__file__).with_name("jobs")
MLPROBE = [sys.executable, "-P", "-m", "mlprobe", "run", "-o", "run", "--"]


def start(words, folder, link="", **variables):
    """`link` is the speed to which its loopback is held. Its output goes to `folder/log`."""
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    shape = f"tc qdisc add dev lo root tbf rate {link} burst 256k latency 50ms && " if link else ""
    setup = f'ip link set lo up && {shape}exec "$@"'
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin"])
    local = {"PATH": path, "GLOO_SOCKET_IFNAME": "lo", "SPARK_LOCAL_HOSTNAME": "localhost"}
    with open(folder / "log", "w") as log:
        return subprocess.Popen(
            ["unshare", "-Urn", "sh", "-c", setup, "sh", *map(str, words)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | local | variables,
        )


def end_all():
    while started := psutil.Process().children(recursive=True):
        for one in started:
            with contextlib.suppress(psutil.Error):
                one.kill()
        psutil.wait_procs(started, timeout=1)
