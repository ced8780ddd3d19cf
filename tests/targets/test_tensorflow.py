import subprocess
import sys

import pytest

from tests.targets.jobs import SMALL, assert_matches_reference, need, need_module, train


@pytest.fixture(autouse=True)
def platform():
    need_module("tensorflow")
    allowed = subprocess.run(["unshare", "-Urn", "true"], capture_output=True).returncode == 0
    need(allowed, "user namespaces")


def test_sync_logreg_matches_one_process_out_of_the_networks_reach():
    arguments = ["tensorflow", *SMALL, "--task", "logreg", "--steps", 100, "--rows", 2001]
    result = train(*arguments)
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] >= 0.75


def test_sync_mlp_sharded_over_lab_nodes_matches_one_process(tmp_path):
    size = ["--hidden-layers", 2, "--hidden-width", 400, "--steps", 30]
    arguments = ["tensorflow", *SMALL, "--task", "mlp", *size]
    lab = [sys.executable, "-m", "mlprobe", "lab", "--nodes", "2", "-o", tmp_path, "--"]
    result = train(*arguments, prefix=lab)
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] >= 0.75


def test_async_learns():
    result = train("tensorflow", *SMALL, "--task", "mlp", "--mode", "async", "--steps", 100)
    assert result["mode"] == "async" and result["accuracy"] >= 0.75
