"""Which of the user's code is evaluation, on samples that are built in order."""

import numpy as np
import pytest

from mlprobe.analyzers.reduce.evaluation import with_evaluation, without_passes
from mlprobe.analyzers.reduce.inside import Inside
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.vocabulary import Section


def stack(line, *functions, section=Section.FORWARD, training=None):
    places = [("main", line), *((function, 100) for function in functions)]
    frames = tuple(Frame(name, "train.py", n, "", "train", "train", True) for name, n in places)
    return Stack(frames, section=section, inside=Inside(training=training))


FORWARD = stack(1, "loss_of")
BACKWARD = stack(2, section=Section.BACKWARD)
STEP = [FORWARD, FORWARD, BACKWARD]


def evaluating(samples, stalled=False):
    stacks = list(dict.fromkeys(samples))
    order = np.array([stacks.index(sample) for sample in samples])
    spans_s = np.full(len(samples), 0.01)
    marked = with_evaluation(dict(enumerate(stacks)), order, spans_s, np.array(stalled))
    return [stacks[n] for n, one in marked.items() if one.section is Section.EVALUATION]


@pytest.mark.parametrize(
    "suspect",
    [stack(3, "validate", "loss_of"), stack(3, "score", "loss_of", training=False)],
    ids=["by its name", "by the module's mode"],
)
def test_a_suspect_is_evaluation_only_in_long_stretches_between_steps(suspect):
    assert evaluating((STEP * 20 + [suspect] * 30) * 3) == [suspect]
    assert evaluating([suspect, *STEP] * 60) == []


def test_the_count_of_passes_shows_evaluations_that_have_few_samples():
    suspect = stack(3, "score", training=False)
    samples = ([BACKWARD] * 3 + [suspect] * 4) * 5
    assert evaluating(samples) == []
    assert evaluating(samples, [sample is suspect for sample in samples]) == [suspect]


def test_only_a_gap_with_far_too_few_passes_is_without_them():
    looks_us, passes = np.array([[100, 130, 160, 460, 760, 790], [0, 3, 6, 7, 37, 40]])
    times_us = np.array([50, 140, 200, 450, 600, 900])
    assert times_us[without_passes(looks_us, passes, times_us)].tolist() == [200, 450]
    assert not without_passes(looks_us, 0 * passes, times_us).any()


def test_slow_steps_are_not_without_passes_though_a_look_comes_just_before_each():
    looks_us, passes = np.array([[0, 990, 1000, 1990, 2000, 2990, 3000], [0, 0, 1, 1, 2, 2, 3]])
    assert not without_passes(looks_us, passes, np.arange(0, 3000, 100)).any()


def test_a_long_stretch_that_nothing_marks_is_not_evaluation():
    assert evaluating((STEP * 20 + [stack(3, "collect", training=True)] * 30) * 3) == []


def test_a_function_that_runs_backward_passes_is_training_whatever_its_name():
    forward = stack(3, "evaluate", "loss_of")
    backward = stack(3, "evaluate", section=Section.BACKWARD)
    assert evaluating((STEP * 20 + [forward] * 30 + [backward]) * 3) == []


def test_without_a_framework_it_must_come_in_bursts_and_be_the_lesser_part():
    update = stack(1, "update", section=Section.OTHER)
    suspect = stack(2, "evaluate", section=Section.OTHER)
    assert evaluating(([update] * 40 + [suspect] * 10) * 3) == [suspect]
    assert evaluating(([update] * 4 + [suspect]) * 30) == []
    assert evaluating(([update] * 10 + [suspect] * 40) * 3) == []
