import os

import pytest

from mlprobe.lab.launch import why_unavailable
from tests.fault_cases import TWINS, findings_of
from tests.harness import require, require_module


@pytest.mark.alone
@pytest.mark.parametrize("kind", TWINS)
def test_a_finding_leads_on_the_broken_job_and_is_silent_on_its_fixed_twin(tmp_path, kind):
    require(not why_unavailable(), "user namespaces")
    if kind == "skew":
        require_module("pyspark")
    if kind == "cpu_throttled" and os.geteuid():
        pytest.skip("a cgroup with the CPU controller is seldom delegated")
    assert kind in findings_of(kind, "broken", tmp_path / "broken")[:2]
    fixed = findings_of(kind, "fixed", tmp_path / "fixed")
    # Balanced servers on a slow link still fill it. Every other twin is a healthy job.
    assert fixed == (["saturated_link"] if kind == "hot_server" else [])
