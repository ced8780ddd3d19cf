"""Whatever a job did, the stages neither lose time nor invent it."""

from pathlib import Path

import pytest

from mlprobe.analyzers.attribute.attribution import attribute
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.merge.run import merge
from mlprobe.analyzers.reduce.node import reduce
from mlprobe.recording.reader import read

RECORDINGS = Path(__file__).parents[1] / "corpus" / "recordings"
CASES = ["ddp_slow_loader", "spinning_wait", "gc_pauses", "pipeline", "spark_plan_growth", "hang"]


@pytest.fixture(scope="module", params=CASES)
def attribution(request):
    recordings = [read(path) for path in sorted((RECORDINGS / request.param).glob("*.mlprobe"))]
    origin = min(one.header.started_at for one in recordings)
    end = max(one.header.started_at + one.end_us / 1e6 for one in recordings)
    grid = Grid(origin, end - origin)
    return attribute(merge([reduce(one, grid) for one in recordings], grid))


def test_every_moment_of_a_process_is_in_one_cell(attribution):
    for process, ledger in attribution.ledgers.items():
        assert ledger.cells.time() == pytest.approx(process.alive, abs=1e-3)
        assert min(seconds.min() for seconds in ledger.cells.values()) > -1e-9


def test_every_second_of_the_workers_has_one_cause(attribution):
    total_s = attribution.seconds.total()
    assert attribution.causes.seconds.total() == pytest.approx(total_s, rel=0.01)


def test_each_role_has_the_most_evidence(attribution):
    for decision in attribution.run.decisions.values():
        weights = {
            role: sum(one.weight for one in decision.evidence if one.role is role)
            for role, _, _ in decision.evidence
        }
        assert weights[decision.role] == max(weights.values())
