import subprocess

import pytest

from tests.targets.jobs import (
    SMALL,
    assert_matches_reference,
    need,
    need_module,
    train,
    train_profiled,
)
from tests.targets.reference import reference_score, work_of


@pytest.fixture(autouse=True)
def platform():
    need_module("tensorflow")
    allowed = subprocess.run(["unshare", "-Urn", "true"], capture_output=True).returncode == 0
    need(allowed, "user namespaces")


def test_async_logreg_comes_close_to_one_process_out_of_the_networks_reach():
    arguments = ["tensorflow", *SMALL, "--task", "logreg", "--mode", "async", "--steps", 100]
    result = train(*arguments)
    assert result["mode"] == "async" and result["accuracy"] >= 0.75
    assert result["loss"] == pytest.approx(reference_score(work_of(*arguments))[0], rel=0.02)


def test_sync_mlp_sharded_over_lab_nodes_matches_one_process(tmp_path):
    size = ["--hidden-layers", 2, "--hidden-width", 400, "--steps", 30, "--rows", 2001]
    arguments = ["tensorflow", *SMALL, "--task", "mlp", *size]
    result = train_profiled(tmp_path, *arguments, verb=["lab", "--nodes", "2"])
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] >= 0.75
