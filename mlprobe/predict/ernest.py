"""Ernest's model (NSDI 2016), which needs only the whole runs' times."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from mlprobe.importers.sheets import Timing
from mlprobe.predict.laws import DRAWS, TERMS, Model, terms_of

PARTS = {
    "serial": ("fixed", "flat"),
    "parallel": ("share", "flat"),
    "tree": ("fixed", "tree"),
    "per_worker": ("fixed", "each"),
}
COLUMNS = [TERMS.index(term) for term in PARTS.values()]
# Runs that fit more closely than this share do so by chance.
_LEAST_NOISE = 0.015


def fit(timings: Sequence[Timing], draws: int = DRAWS) -> Model:
    """Non-negative least squares. The guesses are fits to the same runs with fresh noise."""
    terms, times_s = terms_of(timings)[:, COLUMNS], np.array([t.wall_s for t in timings])
    best, _ = nnls(terms, times_s, maxiter=100)
    places = np.eye(len(TERMS))[:, COLUMNS]

    freedom = max(len(timings) - int(np.count_nonzero(best)), 1)
    noise = max(np.linalg.norm(terms @ best / times_s - 1) / np.sqrt(freedom), _LEAST_NOISE)
    random = np.random.default_rng(0)
    # With few runs, the noise is itself uncertain.
    noises = noise * np.sqrt((freedom + 2) / random.chisquare(freedom + 2, (draws, 1)))
    reruns = times_s * np.exp(noises.clip(max=1) * random.standard_normal((draws, len(timings))))
    guesses = np.array([nnls(terms, rerun, maxiter=100)[0] for rerun in reruns])
    return Model(
        {name: places[:, [i]] * best[i] for i, name in enumerate(PARTS)}, places @ guesses.T
    )
