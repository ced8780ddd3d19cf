"""Optimizers' steps and their samples, from imagined jobs whose true figures are known exactly."""

import argparse
import json
import random

import pytest

from mlprobe.analyzers.reduce.steps import _updates_per_turn
from mlprobe.commands import compare, report
from mlprobe.errors import MlprobeError
from tests.analyzers.steps.test_steps import started


class Optimizer:
    def __init__(self, worker, number=0, count=0, own=True, found_s=0.0):
        """The agent finds it so long after it is made, and no sooner than its first step."""
        self.worker, self.number, self.count, self.own = worker, number, count, own
        self.found_s = worker.now_s + found_s

    def step(self, seconds, line=13):
        self.worker.spend(seconds, line, "optimizer")
        self.count += 1
        if self.worker.now_s >= self.found_s or self.number in self.worker.optimizers:
            self.worker.optimizers[self.number] = self.count, int(self.own)

    def free(self):
        self.worker.optimizers[self.number] = -1, 0


def micro_batch(worker, seconds, line=12):
    worker.spend(0.4 * seconds, 11, "forward")
    worker.spend(0.6 * seconds, line, "backward")


def accumulate(folder, batches, every, batch_s, size=None, hz=50, since_s=0.0, **optimizer):
    folder.mkdir(exist_ok=True)
    recorder, worker = started(folder, hz=hz, since_s=since_s)
    optimizer, worker.batch_size = Optimizer(worker, **optimizer), size
    for i in worker.loop("i", batches, (10, 13)):
        micro_batch(worker, batch_s)
        if i % every == every - 1:
            optimizer.step(batch_s / 10)
    optimizer.free()
    return recorder.load().summary["steps"]


def ppo(folder, seed=0, slowness=1.0):
    folder.mkdir(exist_ok=True)
    recorder, worker = started(folder, seed=seed, hz=random.Random(seed).choice([10, 20, 60]))
    optimizer = Optimizer(worker, found_s=0.5)
    for _ in worker.loop("iteration", 50, (5, 20)):
        for _ in worker.loop("step", 16, (6, 7)):
            worker.spend(0.005 * slowness, 7)
        for _ in worker.loop("epoch", 4, (9, 14)):
            for _ in worker.loop("start", 4, (10, 13)):
                micro_batch(worker, 0.002 * slowness)
                optimizer.step(0.001 * slowness)
    return recorder.load().summary["steps"]


@pytest.mark.parametrize("seed", range(12))
def test_updates_are_exact_however_late_the_optimizer_is_found(tmp_path, seed):
    rng = random.Random(seed)
    every, batch_s = rng.choice([1, 2, 4, 16]), rng.choice([0.004, 0.02])
    updates = round(6 / every / batch_s)
    # A fresh count, a resumed one, and a count of writes that includes the initialization's.
    count, own = rng.choice([(0, True), (5000, True), (2, False)])
    options = {"count": count, "own": own, "found_s": rng.uniform(0, 2), "hz": rng.choice([10, 60])}
    steps = accumulate(tmp_path, updates * every, every, batch_s, size=8, **options)
    assert (steps["unit"], steps["count"]) == ("optimizer step", updates)
    assert (steps["passes_per_step"], steps["samples_per_pass"]) == (every, 8)
    assert steps["median_s"] == pytest.approx((every + 0.1) * batch_s, rel=0.05)
    assert steps["samples_per_s"] == pytest.approx(8 * every / (every + 0.1) / batch_s, rel=0.03)


def test_a_few_steps_of_which_the_last_is_short_are_still_the_optimizers(tmp_path):
    recorder, worker = started(tmp_path)
    optimizer = Optimizer(worker)
    for i in worker.loop("i", 40, (10, 13)):
        micro_batch(worker, 0.2)
        if i in (15, 31, 39):
            optimizer.step(0.1)
    steps = recorder.load().summary["steps"]
    assert (steps["unit"], steps["count"], steps["passes_per_step"]) == ("optimizer step", 3, 13.33)


def test_attach_counts_the_updates_that_it_saw_and_knows_how_many_came_before(tmp_path):
    steps = accumulate(tmp_path, 400, 4, 0.02, since_s=1 + 50.5 * 0.082)
    assert (steps["unit"], steps["count"], steps["passes_per_step"]) == ("optimizer step", 49, 4)
    assert (steps["done"], steps["total"]) == (100, 100)


@pytest.mark.parametrize("seed", range(5))
def test_ppo_has_the_same_steps_on_every_run(tmp_path, seed):
    steps = ppo(tmp_path, seed)
    assert (steps["unit"], steps["count"]) == ("optimizer step", 800)
    assert steps["per_s"] == pytest.approx(16 / 0.128, rel=0.03)


@pytest.mark.parametrize("same_address", [False, True])
def test_optimizers_that_follow_one_another_add_up(tmp_path, same_address):
    recorder, worker = started(tmp_path)
    for fold in worker.loop("fold", 3, (8, 20)):
        optimizer = Optimizer(worker, 0 if same_address else fold, found_s=0.4)
        for i in worker.loop("i", 100, (10, 13)):
            micro_batch(worker, 0.02)
            if i % 2:
                optimizer.step(0.002)
        if not same_address:
            optimizer.free()
        worker.spend(0.1, 15)
    steps = recorder.load().summary["steps"]
    assert (steps["count"], steps["passes_per_step"]) == (150, 2)


def test_two_optimizers_in_one_loop_make_one_step_and_accumulate_nothing(tmp_path):
    recorder, worker = started(tmp_path)
    critic, generator, worker.batch_size = Optimizer(worker, 0), Optimizer(worker, 1), 8
    for _ in worker.loop("i", 100, (10, 16)):
        micro_batch(worker, 0.02)
        critic.step(0.002)
        micro_batch(worker, 0.02, line=15)
        generator.step(0.002, line=16)
    steps = recorder.load().summary["steps"]
    assert (steps["unit"], steps["count"]) == ("optimizer step", 100)
    # `redundant_sync` advises `no_sync` only where this is 2 or more.
    assert steps["passes_per_step"] is None and steps["samples_per_s"] is None


def test_an_optimizer_that_made_few_of_the_updates_is_not_believed(tmp_path):
    recorder, worker = started(tmp_path)
    optimizer = Optimizer(worker)
    for i in worker.loop("i", 300, (10, 13)):
        micro_batch(worker, 0.02)
        if i < 30:
            optimizer.step(0.002)
    steps = recorder.load().summary["steps"]
    assert (steps["unit"], steps["count"]) == ("loop iteration", 300)


def execute(capsys, command, *words):
    command.configure(parser := argparse.ArgumentParser())
    status = command.execute(parser.parse_args([*map(str, words), "--json"]))
    return status, json.loads(capsys.readouterr().out)


def compared(capsys, folder, *options):
    return execute(capsys, compare, folder / "a", folder / "b", *options)


def test_compare_finds_ppo_unchanged_and_then_slower(tmp_path, capsys):
    for name, slowness, change in (("same", 1, 0), ("slower", 1.9, 0.9)):
        (folder := tmp_path / name).mkdir()
        ppo(folder / "a", seed=1)
        ppo(folder / "b", seed=5, slowness=slowness)
        per_step = compared(capsys, folder)[1]["per_step"]
        assert per_step["change"] == pytest.approx(change, abs=0.04)


@pytest.mark.parametrize("size", [32, 16])
def test_smaller_micro_batches_that_make_a_run_slower_fail_the_gate(tmp_path, capsys, size):
    accumulate(tmp_path / "a", 100, 1, 0.04, size=32)
    # Each micro-batch is faster than a batch was, and each sample takes 61% longer.
    accumulate(tmp_path / "b", 400, 4, 0.044 * 1.61 / 4.1 * size / 32, size=size // 4)
    status, comparison = compared(capsys, tmp_path, "--fail-if-slower", "5")
    assert status == 1 and comparison["per_step"]["unit"] == "sample"
    assert comparison["per_step"]["change"] == pytest.approx(0.61, abs=0.04)


def test_steps_of_other_accumulation_are_not_compared_without_their_samples(tmp_path, capsys):
    accumulate(tmp_path / "a", 100, 1, 0.04)
    accumulate(tmp_path / "b", 100, 4, 0.04)
    with pytest.raises(MlprobeError, match="a step has 1 backward pass in one run, and 4"):
        compared(capsys, tmp_path)
    assert compared(capsys, tmp_path, "--by", "time")[1]["judged_by"] == "time"


def test_another_loop_can_be_chosen(tmp_path, capsys):
    ppo(tmp_path)
    steps = execute(capsys, report, tmp_path, "--step", "job/train.py:5")[1]["steps"]
    assert (steps["unit"], steps["count"], steps["at"]) == ("loop iteration", 50, "train.py:5")
    assert steps["passes_per_step"] is None


@pytest.mark.parametrize("place", ["train.py:12", "rain.py:5"])
def test_a_line_that_begins_no_loop_is_refused_with_those_that_do(tmp_path, capsys, place):
    ppo(tmp_path)
    with pytest.raises(MlprobeError) as refusal:
        execute(capsys, report, tmp_path, "--step", place)
    error = str(refusal.value)
    assert f"No loop was seen at {place}" in error and "train.py:5 (50 turns)" in error
    assert "mlprobe.step" not in error


@pytest.mark.parametrize(
    ("updates", "turns", "ratio"), [(63, 62, 1), (25, 103, 1 / 4), (163, 10, 16), (30, 20, 1.5)]
)
def test_counts_that_are_read_a_moment_apart_give_a_whole_ratio(updates, turns, ratio):
    assert _updates_per_turn(updates, turns) == ratio
