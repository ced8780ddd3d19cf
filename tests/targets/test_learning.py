import pytest

from mlprobe.targets import data, model
from mlprobe.targets.learning import SPACING, Curve
from tests.targets.jobs import SMALL
from tests.targets.reference import reference_score, work_of

STEPS = 30


def work_for(target, steps=STEPS):
    return work_of("pmls", *SMALL, "--task", "mlp", "--steps", steps, "--target-accuracy", target)


@pytest.mark.parametrize("target", [0.3, 0.6, 0.85])
def test_retracing_finds_the_step_at_which_one_process_reaches_the_target(target):
    work = work_for(target)
    curve = Curve(work, data.load_all(work)[1])
    for step in range(1, STEPS + 1):
        curve.note(step, elapsed_s=step, flat=None)
    first = next(n for n in range(1, STEPS) if reference_score(work_for(target, n))[1] >= target)
    assert first <= curve.time_to_target_s() < first * SPACING + 1


def test_models_that_were_given_are_judged_and_not_retraced():
    work = work_for(0.6)
    curve = Curve(work, data.load_all(work)[1])
    for step in range(1, STEPS + 1):
        curve.note(step, elapsed_s=step, flat=model.initial(work))
    assert curve.time_to_target_s() is None
