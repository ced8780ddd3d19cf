"""Logistic regression in NumPy adds up its gradient one row at a time."""

import time

import numpy as np
import own_clock

rows = np.random.default_rng(0).normal(size=(5000, 50))
labels, weights = rows[:, 0] > 0, np.zeros(50)


def gradient():
    total = np.zeros(50)
    for row in range(len(rows)):
        chance = 1 / (1 + np.exp(-rows[row] @ weights))
        total += (chance - labels[row]) * rows[row]
    return total / len(rows)


started_at = time.time()
while time.time() - started_at < 4:
    weights -= gradient()
own_clock.note(started_at, role="worker")
