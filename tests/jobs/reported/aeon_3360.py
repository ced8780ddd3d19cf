"""An interval forest fits its members in joblib's threads, which share the GIL.

--fixed uses processes.
"""

import sys
import time

import numpy as np
import own_clock
from joblib import Parallel, delayed
from sklearn.tree import DecisionTreeClassifier


def longest_rise(values):
    best = run = 0
    for before, after in zip(values, values[1:], strict=False):  # noqa: RUF007
        run = run + 1 if after > before else 0
        best = max(best, run)
    return best


def fit_member(series, labels, seed):
    starts = np.random.default_rng(seed).integers(100, size=20)
    features = [[longest_rise(row[start : start + 100]) for start in starts] for row in series]
    return DecisionTreeClassifier().fit(features, labels)


series = np.random.default_rng(0).random((300, 200))
labels = series[:, 0] > 0.5
backend = "multiprocessing" if "--fixed" in sys.argv else "threading"
started_at = time.time()
forest = Parallel(2, backend=backend)(delayed(fit_member)(series, labels, n) for n in range(44))
own_clock.note(started_at)
