import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.targets import data, model
from mlprobe.targets.platforms import PLATFORMS
from tests.targets.reference import reference_score, work_of

SHAPES = [["--task", "logreg"], *(["--task", "mlp", "--hidden-layers", n] for n in range(3))]
quick = settings(derandomize=True, deadline=None, max_examples=40)


@quick
@given(st.sampled_from(SHAPES), st.integers(1, 8), st.integers(2, 20), st.integers(0, 1000))
def test_the_gradient_is_the_slope_of_the_loss(shape, features, rows, seed):
    work = work_of("pmls", *shape, "--features", features, "--rows", rows, "--seed", seed)
    batch, _ = data.load(work, 0)
    point, direction = np.random.default_rng(seed).normal(0, 0.3, (2, work.parameters))
    ahead, behind = (model.evaluate(work, point + h * direction, batch)[0] for h in (1e-7, -1e-7))
    slope = model.gradient(work, point, batch) @ direction
    assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(("shape", "classes"), [(SHAPES[0], 2), (SHAPES[1], 10)])
def test_an_untrained_linear_model_has_the_loss_of_a_uniform_guess(shape, classes):
    work = work_of("pmls", *shape, "--rows", 10)
    loss, _ = model.evaluate(work, model.initial(work), data.load(work, 0)[1])
    assert loss == pytest.approx(np.log(classes))


@quick
@given(st.integers(1, 30), st.integers(1, 70), st.integers(1, 12))
def test_batches_walk_the_rows_in_a_circle(rows, size, steps):
    share = data.Rows(np.arange(rows)[:, None], np.arange(rows))
    batches = [share.batch(step, size) for step in range(steps)]
    expected = np.arange(steps * size) % rows
    assert np.array_equal(np.hstack([batch.y for batch in batches]), expected)
    assert np.array_equal(np.vstack([batch.x for batch in batches])[:, 0], expected)


@quick
@given(st.integers(1, 6), st.integers(6, 40))
def test_workers_share_the_same_rows_however_many_they_are(workers, rows):
    size = ["pmls", "--rows", rows, "--features", 3]
    whole, held_out = data.load(work_of(*size, "--workers", 1), 0)
    work = work_of(*size, "--workers", workers)
    shares = np.vstack([data.load(work, worker)[0].x for worker in range(workers)])
    assert sorted(map(tuple, shares)) == sorted(map(tuple, whole.x))
    assert not set(map(tuple, shares)) & set(map(tuple, held_out.x))


@pytest.mark.parametrize("shape", SHAPES)
def test_sparks_few_default_steps_are_enough_to_learn(shape):
    steps = PLATFORMS["spark"].modes["driver"]
    _, accuracy = reference_score(work_of("pmls", *shape, "--steps", steps))
    assert 0.8 <= accuracy < 0.99
