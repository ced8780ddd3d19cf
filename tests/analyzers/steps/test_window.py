"""What counts as training, and what is said of a job that failed or was restarted."""

import msgspec
import pytest
from rich.console import Console

import mlprobe
from mlprobe.analyzers.summary import Summary
from mlprobe.views.terminal.story_rows import story_rows
from mlprobe.views.wording.story import story_of
from tests.analyzers.steps.simulation import Recorder
from tests.corpus.case import CASES


def train(worker, steps):
    for _ in worker.loop("step", steps, (10, 13)):
        worker.spend(0.04, 11, "forward")
        worker.spend(0.05, 12, "backward")
        worker.spend(0.01, 13, "optimizer")


def span(summary):
    return summary["training"]["start_s"], summary["training"]["end_s"]


def training_s(summary):
    return msgspec.convert(summary, Summary).training_s


def first_line(summary):
    summary = msgspec.convert(summary, Summary)
    return story_rows(summary, story_of(summary), Console(width=100), 100)[0].text.plain


def test_with_no_counter_the_loop_is_told_from_a_long_set_up_and_teardown(tmp_path):
    recorder = Recorder(tmp_path)
    worker = recorder.worker(frames=False)
    worker.spend(6, 3)
    for _ in range(30):
        worker.spend(0.6, 11)
        worker.spend(0.4, 12)
    worker.spend(4, 20)
    assert span(recorder.load().summary) == pytest.approx((6, 36), abs=0.1)


@pytest.mark.parametrize(("step_s", "p95_s"), [(0.005, None), (0.5, pytest.approx(1, rel=0.1))])
def test_the_95th_percentile_is_true_or_absent(tmp_path, step_s, p95_s):
    recorder = Recorder(tmp_path)
    worker = recorder.worker()
    for step in worker.loop("step", 200, (10, 11)):
        worker.spend(step_s if step % 8 else 2 * step_s, 11, "backward")
    assert recorder.load().summary["steps"]["p95_s"] == p95_s


def test_two_long_statements_are_both_training(tmp_path):
    recorder = Recorder(tmp_path)
    worker = recorder.worker(frames=False)
    worker.spend(8, 3)
    worker.spend(12, 4)
    assert span(recorder.load().summary) == pytest.approx((0, 20), abs=0.4)


def test_a_loop_that_ends_as_another_thread_begins_to_train_is_not_the_training(tmp_path):
    recorder = Recorder(tmp_path)
    worker = recorder.worker()
    for _ in worker.loop("group", 1, (3, 4)):
        worker.spend(1.2, 4, "import")
    worker.spend(0.05, 12, "backward")
    worker.hand_over()
    train(worker, 200)
    assert span(recorder.load().summary) == pytest.approx((1.2, 21.25), abs=0.3)


@pytest.mark.parametrize("counted", [True, False])
def test_the_time_between_attempts_is_not_training(tmp_path, counted):
    recorder = Recorder(tmp_path)
    for attempt, start_s in enumerate((0, 8)):
        for rank in (0, 1):
            worker = recorder.worker(rank, start_s, frames=counted, restarts=attempt)
            worker.spend(3, 1, "import")
            train(worker, 40)
    summary = recorder.load().summary
    assert training_s(summary) == pytest.approx(8, abs=0.3)
    assert summary["steps"]["count"] == 80
    assert summary["steps"]["per_s"] == pytest.approx(10, rel=0.05)
    assert sum(line["share"] for line in summary["lines"]) == pytest.approx(1, abs=0.03)
    assert summary["restarts"] == 1
    assert first_line(summary).startswith("Crashed and was restarted once. CPU-bound")


def test_a_real_torchrun_that_restarted_trained_as_long_as_its_own_clock_says():
    case = CASES["restarted_ranks"]
    own_s = sum(e["ended_at"] - e["started_at"] for e in case.clock if e["rank"] == 0)
    summary = mlprobe.load(case.folder).summary
    assert training_s(summary) == pytest.approx(own_s, rel=0.1)
    assert summary["verdict"]["headline"].startswith("Crashed and was restarted twice. ")


@pytest.mark.parametrize("prepares_in_a_loop", [True, False])
def test_a_job_that_crashes_before_its_first_step_gets_no_advice_on_speed(
    tmp_path, prepares_in_a_loop
):
    recorder = Recorder(tmp_path)
    worker = recorder.worker()
    for _ in worker.loop("row", 100, (3, 4)) if prepares_in_a_loop else range(100):
        worker.spend(0.08, 4)
    worker.spend(0.2, 11, "forward")
    summary = recorder.load(exit_code=1).summary
    verdict = summary["verdict"]
    assert verdict["headline"] == "Failed with exit code 1 before any training was seen."
    assert first_line(summary) == verdict["headline"]
    assert verdict["bottleneck"] == "unknown" and "Fix the error" in verdict["advice"]
    assert not summary["findings"] and not summary["steps"] and not training_s(summary)
    assert not any(row["saved_share"] for row in summary["what_if"])


@pytest.mark.parametrize(("exit_code", "word"), [(1, "Failed"), (137, "Failed"), (130, "Stopped")])
def test_a_job_that_trained_and_ended_badly_says_so_and_keeps_its_verdict(
    tmp_path, exit_code, word
):
    recorder = Recorder(tmp_path)
    train(recorder.worker(), 60)
    summary = recorder.load(exit_code).summary
    assert first_line(summary).startswith(f"{word} with exit code {exit_code}. CPU-bound")
    assert summary["steps"]["count"] == pytest.approx(60, abs=1)
