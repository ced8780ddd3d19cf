"""Lines from py-spy have true shares, or are left out with the reason."""

import pytest

from tests.analyzers.steps.simulation import Recorder


def summary_of(folder, direct, taken, lost):
    recorder = Recorder(folder)
    worker = recorder.worker(frames=False)
    for _ in range(100):
        worker.spend(0.06, 11)
        worker.spend(0.04, 12)
    recorder.writer.add("stack_windows", 0, 0, 10_000_000, direct, taken, lost)
    return recorder.load().summary


@pytest.mark.parametrize(
    ("taken", "lost", "reason"), [(5000, 350, "lost 7%"), (60, 0, "only"), (150, 6, "only")]
)
def test_lost_or_few_stacks_give_no_lines_and_no_high_confidence(tmp_path, taken, lost, reason):
    summary = summary_of(tmp_path, 0, taken, lost)
    verdict = summary["verdict"]
    assert summary["lines"] == [] and reason in summary["lines_reason"]
    assert verdict["bottleneck"] == "cpu" and verdict["confidence"] != "high"
    assert summary["lines_reason"] in verdict["doubts"]
    assert "train.py" not in verdict["advice"] and "Python 3.11" in verdict["advice"]


@pytest.mark.parametrize(("direct", "taken", "lost"), [(0, 500, 5), (1, 60, 0)])
def test_sound_stacks_give_their_lines(tmp_path, direct, taken, lost):
    summary = summary_of(tmp_path, direct, taken, lost)
    assert summary["lines_reason"] is None
    assert [line["share"] for line in summary["lines"][:2]] == pytest.approx([0.6, 0.4], abs=0.05)
