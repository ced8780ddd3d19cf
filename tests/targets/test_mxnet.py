import json
import platform

import pytest

from mlprobe.errors import MlprobeError
from mlprobe.targets.mxnet import environment
from tests.targets.jobs import (
    ENDLESS,
    SMALL,
    Job,
    assert_matches_reference,
    need,
    nodes,
    train,
    train_profiled,
)


@pytest.fixture(scope="module", autouse=True)
def installed():
    need(platform.machine() == "x86_64", "x86-64, for MXNet's wheel")
    try:
        environment.ensure()
    except MlprobeError as error:
        need(False, f"MXNet: {error}")


def test_sync_logreg_on_one_machine_matches_one_process(tmp_path):
    arguments = ["mxnet", *SMALL, "--task", "logreg", "--steps", 300]
    result = train_profiled(tmp_path, *arguments)
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] >= 0.75


def test_sync_mlp_spread_over_two_servers_matches_one_process():
    size = ["--hidden-layers", 2, "--hidden-width", 300, "--steps", 30]
    arguments = ["mxnet", *SMALL, "--task", "mlp", *size]
    with nodes(arguments, arguments) as jobs:
        (status, output, errors), other = [job.finish() for job in jobs]
    assert (status, errors, other) == (0, "", (0, "", ""))
    assert_matches_reference(json.loads(output), *arguments)
    assert json.loads(output)["accuracy"] >= 0.75


def test_async_learns():
    result = train("mxnet", *SMALL, "--task", "mlp", "--mode", "async", "--steps", 100)
    assert result["mode"] == "async" and result["accuracy"] >= 0.75


def test_a_dead_worker_does_not_leave_the_rest_hanging():
    with Job("mxnet", *ENDLESS) as job:
        victim = job.wait_for("mxnet.worker", 2)[0]
        victim.kill()
        status, _, errors = job.finish()
    assert status == 2 and f"(pid {victim.pid} on " in errors


def test_a_failed_install_is_explained_and_not_cached(tmp_path):
    offline = {"XDG_CACHE_HOME": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    with Job("mxnet", **offline) as job:
        status, _, errors = job.finish()
    notice, complaint = errors.splitlines()
    assert status == 2 and str(tmp_path) in notice and "cannot install MXNet" in complaint
    assert not list(tmp_path.glob("*/*/ready"))
