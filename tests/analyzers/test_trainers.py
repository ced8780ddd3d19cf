"""The bundled trainers, profiled like anyone's job."""

import pytest

from tests.harness import MLPROBE, in_lab, require_module, require_program, roles, verdict


@pytest.mark.parametrize(
    ("platform", "module", "servers"),
    [
        ("pmls", "zmq", 2),
        ("torch", "torch", 0),
        ("tensorflow", "tensorflow", 2),
        ("mxnet", "venv", 2),
    ],
)
def test_a_slow_link_makes_each_network_bound(tmp_path, platform, module, servers):
    require_module(module)
    train = [*MLPROBE, "train", platform, "--task", "mlp", "--steps", 20]
    summary, _ = in_lab(tmp_path, *train, bandwidth="15mbit")
    assert verdict(summary, "activity") == ("network", "parameter_exchange")
    assert (roles(summary).count("worker"), roles(summary).count("server")) == (2, servers)
    assert summary["activities"]["unknown"] <= 0.1


@pytest.mark.alone
def test_spark_with_parameters_in_an_rdd_shows_its_shuffles(tmp_path):
    require_module("pyspark")
    require_program("java")
    train = [*MLPROBE, "train", "spark", "--task", "mlp", "--mode", "rdd", "--steps", 14]
    summary, _ = in_lab(tmp_path, *train)
    assert roles(summary).count("worker") == 2
    assert summary["activities"]["unknown"] <= 0.1
    assert summary["activities"]["shuffle"] + summary["serialization_within"]["shuffle"] > 0.05
