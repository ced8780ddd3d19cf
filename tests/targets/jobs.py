"""Start `mlprobe train` as a user would, and watch what it starts."""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import time

import psutil
import pytest

from tests.harness import MLPROBE, summary_in
from tests.targets.reference import reference_score, work_of

TRAIN = [*MLPROBE, "train"]
SMALL = ["--rows", "2000", "--features", "64", "--batch", "96"]
ENDLESS = [*SMALL, "--steps", "100000000"]
RESULT_KEYS = {
    *("platform", "task", "mode", "workers", "parameters", "steps", "samples"),
    *("started_at", "train_s", "samples_per_s", "loss", "accuracy", "to_accuracy_s"),
}


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_module(name):
    need(importlib.util.find_spec(name), name)


class Job:
    """One node's launcher. Its processes are known by a variable that they all inherit."""

    def __init__(self, *arguments, prefix=(), **variables):
        self.mark = os.urandom(8).hex()
        self.launcher = subprocess.Popen(
            [*prefix, *TRAIN, *map(str, arguments)],
            env=os.environ | {"TEST_JOB": self.mark} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.launcher.communicate()

    def processes(self, containing=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get("TEST_JOB") == self.mark
                if ours and containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def wait_for(self, containing, count=1):
        eventually(lambda: len(self.processes(containing)) >= count)
        return self.processes(containing)

    def listening(self):
        """The addresses on which the job accepts connections from this network namespace."""
        addresses = set()
        for process in self.processes():
            with contextlib.suppress(psutil.Error, OSError):
                if os.path.samefile(f"/proc/{process.pid}/ns/net", "/proc/self/ns/net"):
                    sockets = process.net_connections("tcp")
                    addresses |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
        return {address.removeprefix("::ffff:") for address in addresses}

    def finish(self):
        """Exit status, output and errors, having checked that nothing is left running."""
        output, errors = self.launcher.communicate(timeout=240)
        assert self.processes() == []
        return self.launcher.returncode, output, errors


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def nodes(*arguments_by_rank):
    """Launchers that meet over loopback as they would across hosts."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    world = {
        "WORLD_SIZE": str(len(arguments_by_rank)),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(Job(*arguments, RANK=str(rank), **world))
            for rank, arguments in enumerate(arguments_by_rank)
        ]


def train(*arguments, prefix=()):
    """Run a job on one machine, check what holds for every run, and return its result."""
    with Job(*arguments, prefix=prefix) as job:
        while job.launcher.poll() is None:
            assert job.listening() <= {"127.0.0.1"}
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.launcher.wait(0.5)
        status, output, errors = job.finish()
    assert status == 0, errors
    result = json.loads(output)
    assert result.keys() == RESULT_KEYS
    assert result["platform"] == arguments[0]
    assert result["samples_per_s"] == pytest.approx(result["samples"] / result["train_s"], rel=0.05)
    return result


def train_profiled(folder, *arguments, verb=("run",)):
    """The same under mlprobe, which must see the job's stacks and traffic."""
    result = train(*arguments, prefix=[*MLPROBE, *verb, "-o", folder, "--"])
    summary = summary_in(folder)
    assert (summary["exit_code"], summary["complete"]) == (0, True)
    assert any(s["name"] == "python_stacks" and s["state"] != "off" for s in summary["sensors"])
    assert sum(flow["sent_bytes"] for flow in summary["flows"]) > 4 * result["parameters"]
    assert (folder / "report.html").exists()
    return result


def assert_matches_reference(result, *arguments, nodes=1):
    work = work_of(*arguments, nodes=nodes)
    loss, accuracy = reference_score(work)
    assert (result["workers"], result["samples"]) == (work.workers, work.samples)
    assert result["loss"] == pytest.approx(loss, rel=1e-4)
    assert result["accuracy"] == pytest.approx(accuracy, abs=0.002)
