import json
import signal
import socket

import pexpect
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.errors import MlprobeError
from mlprobe.targets.launch.cluster import Cluster, Node
from mlprobe.targets.launch.program import require
from tests.targets.jobs import (
    ENDLESS,
    SMALL,
    TRAIN,
    Job,
    assert_matches_reference,
    eventually,
    nodes,
)

TWO_NODES = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["--steps", 0], {}, "'0' is not a whole number from 1"),
        (["--lr", "nan"], {}, "'nan' is not a positive number"),
        (["--target-accuracy", 90], {}, "'90' is not a share"),
        (["--mode", "rdd"], {}, "pmls has no mode 'rdd'"),
        (["--hidden-layers", 2], {}, "Add --task mlp"),
        (["--rows", 1], {}, "too few training rows"),
        (["--rows", 10**9, "--features", 10**6], {}, "GiB of memory"),
        (["--data", "no/such/folder"], {}, "No such file"),
        (["--data", "/dev/null"], {}, "neither a regular file nor a folder"),
        ([*SMALL, "--task", "mlp", "--steps", 20, "--lr", 1e30], {}, "Lower --lr"),
        ([], {"WORLD_SIZE": "2"}, "but RANK is not"),
        ([], TWO_NODES | {"RANK": "2"}, "RANK must be from 0 to 1"),
        ([], TWO_NODES | {"MASTER_PORT": "http"}, "MASTER_PORT must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, variables, message):
    with Job("pmls", *arguments, **variables) as job:
        status, output, errors = job.finish()
    assert (status, output) == (2, "")
    assert message in errors.splitlines()[-1] and "Traceback" not in errors


def test_a_busy_master_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = str(busy.getsockname()[1])
        with Job("pmls", **TWO_NODES | {"MASTER_PORT": port}) as job:
            assert f"{port}): Address already in use" in job.finish()[2]


@pytest.mark.parametrize(("count", "options"), [(2, []), (3, ["--workers", 2])])
def test_nodes_train_together_and_only_rank_0_prints(count, options):
    arguments = ["pmls", *SMALL, "--task", "mlp", "--steps", 30, *options]
    with nodes(*[arguments] * count) as jobs:
        (status, output, errors), *others = [job.finish() for job in jobs]
    assert (status, errors) == (0, "")
    assert others == [(0, "", "")] * (count - 1)
    assert_matches_reference(json.loads(output), *arguments, nodes=count)


def test_nodes_with_different_options_all_refuse():
    with nodes(["pmls", "--seed", 1], ["pmls", "--seed", 2]) as jobs:
        for status, _, errors in [job.finish() for job in jobs]:
            assert status == 2 and "rank 1 has seed 2, but rank 0 has 1" in errors


@pytest.mark.parametrize("role", ["worker", "server"])
def test_when_a_process_dies_every_node_ends_and_names_it(role):
    with nodes(*[["pmls", *ENDLESS]] * 3) as jobs:
        [victim] = jobs[1].wait_for(f"pmls.{role}")
        victim.kill()
        for status, output, errors in [job.finish() for job in jobs]:
            assert (status, output) == (2, "")
            assert f"{role} 1 (pid {victim.pid} on " in errors and "signal 9" in errors


def test_a_killed_launcher_takes_the_whole_job_with_it():
    with nodes(*[["pmls", *ENDLESS]] * 2) as jobs:
        jobs[1].wait_for("pmls.worker")
        jobs[1].launcher.kill()
        assert "lost the launcher of rank 1" in jobs[0].finish()[2]
        eventually(lambda: not jobs[1].processes())


def test_sigterm_leaves_no_process_and_no_file(tmp_path):
    with Job("pmls", *ENDLESS, TMPDIR=str(tmp_path)) as job:
        job.wait_for("pmls.worker", 2)
        job.launcher.terminate()
        assert job.finish() == (128 + signal.SIGTERM, "", "")
    assert list(tmp_path.iterdir()) == []


def test_sigkill_leaves_no_file(tmp_path):
    with Job("pmls", *ENDLESS, TMPDIR=str(tmp_path)) as job:
        job.wait_for("pmls.worker", 2)
        assert list(tmp_path.iterdir())
        job.launcher.kill()
        eventually(lambda: not list(tmp_path.iterdir()))


def test_a_terminal_shows_progress_and_ctrl_c_ends_quietly(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    with pexpect.spawn(TRAIN[0], [*TRAIN[1:], "pmls", *ENDLESS], timeout=60) as terminal:
        terminal.expect(r" [1-9]\d*/100000000")
        started = psutil.Process(terminal.pid).children()
        terminal.sendintr()
        assert b"mlprobe:" not in terminal.read()
    assert terminal.exitstatus == 128 + signal.SIGINT
    assert len(started) == 5 and not any(process.is_running() for process in started)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(1, 30))
def test_placement_uses_every_node_evenly_and_no_port_twice(count, workers):
    machines = [Node(f"host{n}", list(range(2 * workers + 1)), 8, "shared") for n in range(count)]
    cluster = Cluster(machines, 0, workers)
    loads = [cluster.worker_ranks.count(rank) for rank in set(cluster.worker_ranks)]
    assert sum(loads) == workers and max(loads) - min(loads) <= 1
    assert {*cluster.worker_ranks, *cluster.server_ranks} == set(range(count))
    assert cluster.threads == max(1, 8 // workers)
    roles = cluster.addresses(a=cluster.worker_ranks, b=cluster.server_ranks, c=[0])
    addresses = [address for role in roles.values() for address in role]
    assert len(set(addresses)) == len(addresses)


def test_a_missing_platform_gets_one_line_with_the_fix():
    with pytest.raises(MlprobeError, match=r"^absent_platform is not installed\. Run `pip .*\.$"):
        require("absent_platform", extra="absent")
