import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.study import spread
from mlprobe.study.claims import FAILED, HELD, UNTOLD, judge
from mlprobe.study.crossover import crossover, in_words
from mlprobe.study.presets import preset
from mlprobe.study.results import Results
from tests.study.journals import figures, journal_of, on_link

LINKS = (10**11, 10**9, 10**8, 10**7)


def as_published(cell):
    if (cell.platform, cell.task) == ("spark", "mlp2"):
        return 2000
    return {"spark": 5000, "spark-rdd": 1000, "pmls-stale": 40_000}.get(cell.platform, 20_000)


def spark_turns_at(bits_per_s, others):
    return lambda cell: bits_per_s if cell.platform == "spark" else others


def outcomes(journal):
    return [claim.outcome for claim in judge(Results(journal))]


def test_runs_like_the_papers_uphold_every_claim():
    journal = journal_of(as_published, spark_turns_at(8e7, others=6e8), serialization=0.7)
    assert outcomes(journal) == [HELD] * 6


def test_the_opposite_runs_bring_every_claim_down():
    turn_of = spark_turns_at(6e8, others=8e7)
    journal = journal_of(lambda cell: 1e8 / as_published(cell), turn_of, serialization=0.2)
    assert outcomes(journal) == [FAILED] * 6


@pytest.mark.parametrize("quick", [False, True])
def test_equal_platforms_settle_nothing(quick):
    journal = journal_of(lambda _: 1000, lambda _: 4e8, noise=0, quick=quick, serialization=0.5)
    for run in journal.runs:
        run.figures.samples_per_s *= 1 + 0.02 * (-1) ** run.repeat
    assert outcomes(journal) == [UNTOLD] * 6


def test_single_runs_settle_a_clear_case_and_say_that_the_spread_is_assumed():
    journal = journal_of(as_published, spark_turns_at(8e7, others=6e8), quick=True)
    trails = judge(Results(journal))[0]
    assert trails.outcome == HELD and not any(check.measured for check in trails.checks)


def test_failed_and_disturbed_runs_decide_nothing():
    journal = journal_of(as_published, spark_turns_at(8e7, others=6e8), serialization=0.7)
    for run in journal.runs:
        if run.cell.platform == "spark-rdd":
            run.figures, run.error = None, "no Java"
        elif run.cell.platform == "pmls-stale":
            run.figures.other_share = 0.5
    assert outcomes(journal) == [HELD, HELD, UNTOLD, HELD, HELD, UNTOLD]


def test_other_work_disturbs_only_a_machine_that_it_fills():
    run = figures(1000, other_share=0.4)
    assert run.disturbed
    run.idle_share = 0.3
    assert not run.disturbed


def test_cpu_time_without_stacks_may_have_been_serialization():
    journal = journal_of(as_published, lambda _: 1e8, serialization=0.2, unknown=0.4)
    assert outcomes(journal)[3] == UNTOLD


@pytest.mark.parametrize("sizes", [(3, 3), (3, 1), (2, 2, 3, 3)])
def test_an_interval_holds_the_truth_19_times_in_20(sizes):
    dice, half, hits = random.Random(1), len(sizes) // 2, 0
    for _ in range(2000):
        groups = [[dice.lognormvariate(0, 0.2) for _ in range(size)] for size in sizes]
        groups[0] = [3 * value for value in groups[0]]
        found = spread.ratio(groups[:half], groups[half:])
        hits += found.low < 3 < found.high
    assert hits / 2000 == pytest.approx(0.95, abs=0.015)


@settings(derandomize=True, deadline=None)
@given(st.floats(math.log(1.1e7), math.log(1e9)))
def test_the_crossover_is_found_between_the_links_that_were_tried(log_turn):
    turn = math.exp(log_turn)
    found = crossover({link: [on_link(1000, turn, link)] * 2 for link in LINKS})
    assert found.value == pytest.approx(turn, rel=0.025)


@pytest.mark.parametrize(("turn", "words"), [(1e6, "below 10 Mbit/s"), (1e12, "above 100 Gbit/s")])
def test_a_crossover_beyond_the_links_is_given_as_a_bound(turn, words):
    found = crossover({link: [on_link(1000, turn, link)] * 2 for link in LINKS})
    assert in_words(found) == (words, "")


def test_a_job_that_was_not_cpu_bound_has_no_crossover():
    assert crossover({10**9: [figures(1000, "straggler")], 10**7: [figures(10, "network")]}) is None


def test_the_quick_preset_is_a_part_of_the_full_one():
    quick, full = (preset(quick, None, shaped=True) for quick in (True, False))
    assert quick.keys() < full.keys() and set(quick.values()) == {1}
    assert {cell.bits_per_s for cell in preset(False, None, shaped=False)} == {None}
