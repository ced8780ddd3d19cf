"""Each draw from a growing replay buffer copies all of it first. --fixed takes a view."""

import sys
import time

import numpy as np
import own_clock

FIXED, STEPS = "--fixed" in sys.argv, 600
random = np.random.default_rng(0)


class Replay:
    def __init__(self):
        self.rows, self.size = np.empty((STEPS * 200, 128), "f4"), 0

    def store(self, episode):
        self.rows[self.size : self.size + len(episode)] = episode
        self.size += len(episode)

    def draw(self, count):
        filled = self.rows[: self.size]
        if not FIXED:
            filled = filled.copy()
        return filled[random.integers(self.size, size=count)]


def learn(w, v, x):
    hidden = np.tanh(x @ w)
    error = (hidden @ v - x) / len(x)
    w -= 0.001 * x.T @ (error @ v.T * (1 - hidden**2))
    v -= 0.001 * hidden.T @ error


replay = Replay()
w, v = random.random((128, 512), "f4") / 100, random.random((512, 128), "f4") / 100
started_at = time.time()
for _ in range(STEPS):
    replay.store(random.random((200, 128), "f4"))
    learn(w, v, replay.draw(256))
own_clock.note(started_at, role="worker", steps=STEPS)
