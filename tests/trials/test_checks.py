"""A variant that learns something else, crashes or hangs is caught."""

import math
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from mlprobe.trials import bench as bench_module
from mlprobe.trials.checks import Result, check
from mlprobe.trials.variant import BASELINE, Failure, Learning, Variant
from mlprobe.trials.window import Window
from tests.harness import require_module

JOBS = Path(__file__).with_name("jobs")


def job(name, *arguments):
    return [sys.executable, str(JOBS / name), *arguments]


@pytest.fixture(scope="module")
def learner(bench_for):
    require_module("torch")
    bench = bench_for(job("learner.py", "sound"), Window("backward pass", 3, 120))
    return bench, bench.measure(BASELINE, 200).learning


@pytest.mark.parametrize(
    ("variant", "result", "reason"),
    [
        ("frozen_augmentation", Result.DIFFERENT, "Augmentation is frozen"),
        ("repeated_samples", Result.DIFFERENT, "Samples repeat"),
        ("stuck_weights", Result.DIFFERENT, "Weights stop changing"),
        ("another_order", Result.CLOSE, ""),
    ],
)
def test_what_a_real_variant_learns_is_told(learner, variant, result, reason):
    bench, baseline = learner
    run = bench.measure(Variant(command=shlex.join(job("learner.py", variant))), 200)
    found = check([run.learning], [baseline], Learning())
    assert found.result is result, found.reason
    assert found.reason.startswith(reason)


@pytest.mark.parametrize(
    ("fault", "failure", "said"),
    [
        ("crash", Failure.CRASHED, "ValueError: no such shape"),
        ("end", Failure.ENDED_EARLY, "5 of 20 steps"),
        ("hang", Failure.HUNG, "of 20 steps"),
    ],
)
def test_a_variant_that_does_not_do_the_work_has_no_time(
    bench_for, monkeypatch, fault, failure, said
):
    bench = bench_for(["true"], Window("marked step", 2, 20))
    if fault == "hang":
        monkeypatch.setattr(bench_module, "_HANG_S", 1.5)
        bench.usual_wall_s = bench._time_s = 0
    run = bench.measure(Variant(command=shlex.join(job("paced.py", "0.001", fault))), 200)
    assert (run.failure, run.step_s) == (failure, None)
    assert said in run.reason


def curve(seed, falls_by=1.0):
    noise = np.random.default_rng(seed).normal(0, 0.1, 200)
    return Learning(list(2 * np.exp(-falls_by * np.linspace(0, 1, 200)) + noise))


def test_losses_are_judged_by_how_much_baselines_differ():
    for seed in range(0, 300, 3):
        usual, reseeded = curve(seed), curve(seed + 1)
        assert check([usual], [usual, usual], reseeded).result is Result.SAME
        assert check([curve(seed + 2)], [usual, usual], reseeded).result is Result.CLOSE
        assert check([curve(seed, 0.5)], [usual, usual], reseeded).result is Result.DIFFERENT


def test_a_job_whose_course_turns_on_chance_is_allowed_as_much_as_another_seed_does():
    usual, variant = Learning([1.0] * 40), Learning([1.3] * 40)
    assert check([variant], [usual], Learning([1.2] * 40)).result is Result.CLOSE
    assert check([variant], [usual], usual).result is Result.DIFFERENT


def test_a_loss_that_is_not_a_number_differs_and_no_loss_is_unchecked():
    usual = Learning([1.0, 0.9])
    assert check([Learning([1.0, math.nan])], [usual], usual).result is Result.DIFFERENT
    assert check([Learning()], [Learning()], Learning()).result is Result.UNCHECKED


@pytest.mark.parametrize(
    ("samples", "numbers", "result"),
    [(16, 1600, Result.DIFFERENT), (32, 800, Result.SAME), (100, 3200, Result.SAME)],
    ids=["half the batch", "less padding", "sequence first"],
)
def test_only_fewer_samples_are_less_work(samples, numbers, result):
    usual = Learning([1.0], samples_per_step=32, numbers_per_step=3200)
    variant = Learning([1.0], samples_per_step=samples, numbers_per_step=numbers)
    assert check([variant], [usual], usual).result is result
