"""Trains in a second thread, while the main one wakes now and then to look at it."""

import threading
import time

import numpy as np
import own_clock


def augment(x):
    return np.array([[value * 1.01 for value in row] for row in x.tolist()])  # timed: augment


def train():
    rng = np.random.default_rng(0)
    w, rows = rng.standard_normal((512, 512)) / 50, rng.standard_normal((512, 512))
    started_at, steps, spent = time.time(), 0, {"augment": 0, "model": 0}
    while time.time() < started_at + 6:
        start = time.perf_counter()
        x = augment(rows)
        middle = time.perf_counter()
        w -= 1e-5 * x.T @ np.tanh(x @ w)  # timed: model
        spent["model"] += time.perf_counter() - middle
        spent["augment"] += middle - start
        steps += 1
    own_clock.note(started_at, role="worker", steps=steps, lines=spent)


thread = threading.Thread(target=train)
thread.start()
while thread.is_alive():
    time.sleep(0.1)
