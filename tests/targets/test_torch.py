import json

import pytest

from tests.targets.jobs import SMALL, assert_matches_reference, need_module, nodes, train_profiled


@pytest.fixture(autouse=True)
def platform():
    need_module("torch")


def test_logreg_on_one_machine_matches_one_process(tmp_path):
    arguments = ["torch", *SMALL, "--task", "logreg", "--steps", 300]
    result = train_profiled(tmp_path, *arguments)
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] >= 0.75


def test_mlp_across_nodes_matches_one_process():
    arguments = ["torch", *SMALL, "--task", "mlp", "--hidden-layers", 2, "--steps", 30]
    with nodes(arguments, arguments) as jobs:
        (status, output, errors), other = [job.finish() for job in jobs]
    assert (status, errors, other) == (0, "", (0, "", ""))
    assert_matches_reference(json.loads(output), *arguments)
    assert json.loads(output)["accuracy"] >= 0.75


def test_a_node_without_a_worker_is_refused():
    with nodes(*[["torch", "--workers", 1]] * 2) as jobs:
        for status, _, errors in [job.finish() for job in jobs]:
            assert status == 2 and "torch has no servers" in errors
