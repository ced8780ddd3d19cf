"""A trial changes none of the user's files, reaches nobody, and leaves no process."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from mlprobe.trials.variant import BASELINE
from mlprobe.trials.window import Window
from tests.harm.conditions import NOBODY, as_user
from tests.harness import MLPROBE, is_running, mlprobe, require_program, wait_until

ELSEWHERE = [Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")]


class World:
    """The user's folder, and mocks of a tracker and of two daemons."""

    def __init__(self, top, stack):
        self.top, self.home, self.out = top, top / "a, b:c", top / "out"
        self.tag = f"mlprobe-test-{os.urandom(6).hex()}"
        (self.home / "data").mkdir(parents=True)
        (self.home / "data/rows").write_text("1,2")
        (self.home / "notes").write_text("mine")
        (self.home / "checkpoint").write_text("a week of training")
        shutil.copy(Path(__file__).with_name("jobs") / "vandal.py", self.home)
        self.mocks = [stack.enter_context(socket.create_server(("127.0.0.1", 0)))]
        for address in (str(self.home / "daemon.socket"), f"\0{self.tag}"):
            self.mocks.append(stack.enter_context(socket.socket(socket.AF_UNIX)))
            self.mocks[-1].bind(address)
            self.mocks[-1].listen()
        self.job = [sys.executable, "vandal.py", self.tag, str(self.mocks[0].getsockname()[1])]
        self.before = self.files()

    def files(self):
        paths = [*self.home.rglob("*"), *(folder / self.tag for folder in ELSEWHERE)]
        return {path: path.read_bytes() for path in paths if path.is_file()}

    def heard(self):
        return select.select(self.mocks, [], [], 0)[0]

    def processes(self):
        every = psutil.process_iter(["cmdline"])
        return [p for p in every if self.tag in " ".join(p.info["cmdline"] or ()) and is_running(p)]

    def start(self, prefix, flags, until_run):
        command = [*prefix, *MLPROBE, "try", "-o", self.out, "--time", "2min", "--json", *flags]
        against = ["--against", " ".join(self.job)]
        process = subprocess.Popen(
            [*command, *against, "--", *self.job], cwd=self.home, stdout=subprocess.PIPE
        )
        log = self.out / until_run / "output.log"
        wait_until(lambda: process.poll() or (log.exists() and b"harm" in log.read_bytes()), 100)
        return process, log.read_text()


@pytest.fixture
def world():
    # A socket's path must be short, and pytest's folders are closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as top, contextlib.ExitStack() as stack:
        made = World(Path(top), stack)
        yield made
        for folder in ELSEWHERE:
            (folder / made.tag).unlink(missing_ok=True)


@pytest.mark.parametrize("user", [os.getuid(), NOBODY], ids=["this user", "an ordinary user"])
def test_nothing_remains_of_trials_even_when_try_is_killed(world, user):
    prefix = []
    if user != os.getuid():
        if os.getuid():
            pytest.skip("only root can become another user")
        for path in (world.top, *world.top.rglob("*")):
            os.chown(path, user, user)
        prefix = as_user(user)
    process, output = world.start(prefix, [], "runs/01-baseline")
    with process:
        assert world.processes()
        process.kill()
    assert f"harm done as {user}" in output
    wait_until(lambda: not world.processes())
    assert world.files() == world.before
    assert world.heard() == []


def test_without_isolation_the_same_job_does_its_harm_and_ctrl_c_still_ends_all_of_it(world):
    process, _ = world.start([], ["--no-isolation"], "profile")
    process.send_signal(signal.SIGINT)
    outcome = json.loads(process.communicate()[0])
    assert (process.returncode, outcome["interrupted"], outcome["best"]) == (130, True, None)
    assert world.processes() == []
    assert (world.home / "checkpoint").read_text() == "a few steps"
    assert world.heard() == world.mocks


def test_open_mpi_starts_on_the_trials_loopback(bench_for):
    require_program("mpirun")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    rank = [sys.executable, str(Path(__file__).with_name("jobs") / "paced.py"), "0.001"]
    run = bench_for([*mpirun, *rank], Window("marked step", 1, 4)).measure(BASELINE, 200)
    assert run.step_s > 0.001


def test_a_job_that_needs_the_network_is_told_the_flag(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mock:
        fetch = f"import socket; socket.create_connection({mock.getsockname()})"
        done = mlprobe("try", "-o", tmp_path, "--", sys.executable, "-c", fetch)
    assert done.returncode == 2
    assert "ConnectionRefusedError" in done.stderr
    assert "--allow-network" in done.stderr


def test_where_the_kernel_gives_no_namespaces_nothing_runs_and_the_flag_is_named(tmp_path):
    # The limit is that of a user namespace of this test's own.
    forbid = 'echo 0 >/proc/sys/user/max_mnt_namespaces && exec "$@"'
    command = [*MLPROBE, "try", "-o", tmp_path / "out", "--", "touch", tmp_path / "ran"]
    done = subprocess.run(
        ["unshare", "--map-root-user", "sh", "-c", forbid, "-", *command],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "cannot be isolated" in done.stderr
    assert "--no-isolation" in done.stderr
    assert not (tmp_path / "ran").exists()
