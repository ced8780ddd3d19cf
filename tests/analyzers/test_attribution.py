"""Whatever a job did, the stages neither lose time nor invent it."""

from dataclasses import replace
from pathlib import Path

import pytest

from mlprobe.analyzers.attribute.attribution import attribute
from mlprobe.analyzers.costs.stragglers import find_straggling
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.merge.run import merge
from mlprobe.analyzers.merge.window import Window
from mlprobe.analyzers.reduce.node import reduce
from mlprobe.analyzers.vocabulary import Role
from mlprobe.recording.reader import read

RECORDINGS = Path(__file__).parents[1] / "corpus" / "recordings"
CASES = ["ddp_slow_loader", "spinning_wait", "gc_pauses", "pipeline", "spark_plan_growth", "hang"]


def recordings_of(case):
    return [read(path) for path in sorted((RECORDINGS / case).glob("*.mlprobe"))]


def merged(recordings):
    origin = min(one.header.started_at for one in recordings)
    end = max(one.header.started_at + one.end_us / 1e6 for one in recordings)
    grid = Grid(origin, end - origin)
    return merge([reduce(one, grid) for one in recordings], grid)


@pytest.fixture(scope="module", params=CASES)
def attribution(request):
    return attribute(merged(recordings_of(request.param)))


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


@pytest.mark.parametrize(
    ("case", "blind_nodes"),
    [("pmls_fast_link", 1), ("pmls_fast_link", 2), ("mxnet_fast_link", 1), ("hot_server", 1)],
)
def test_nodes_without_stacks_keep_their_workers_and_servers(case, blind_nodes):
    recordings = recordings_of(case)
    recordings[-blind_nodes:] = (
        replace(one, tables=one.tables | {"stack_samples": one["stack_samples"].iloc[:0]})
        for one in recordings[-blind_nodes:]
    )
    run = merged(recordings)
    assert (len(run.having(Role.WORKER)), len(run.having(Role.SERVER))) == (2, 2)


def culprits_in_stretches(case, bins):
    """The straggler's node, as each short stretch of training alone would have it."""
    run = merged(recordings_of(case))
    for start in range(run.window.bins.start, run.window.bins.stop - bins, 2):
        window = Window.of_bins(start, start + bins, run.grid)
        inside = run.grid.zeros()
        inside[window.bins] = 1
        counted = {process: part * inside for process, part in run.counted.items()}
        found = find_straggling(attribute(replace(run, window=window, counted=counted)))
        yield found and found.culprit and found.culprit.node


@pytest.mark.parametrize(
    ("case", "culprit"),
    [("mxnet_fast_link", None), ("tensorflow_fast_link", None), ("ddp_slow_rank", "node1")],
)
def test_a_few_ticks_name_a_straggler_only_if_the_counters_agree(case, culprit):
    assert set(culprits_in_stretches(case, bins=5)) == {culprit}
