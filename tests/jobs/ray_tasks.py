"""Gradient descent in which each shard's gradient is a Ray task. Usage: ray_tasks.py REPEATS."""

import sys
import time

import numpy as np
import own_clock
import ray
import ray_cluster

REPEATS = int(sys.argv[1])


@ray.remote
def gradient(w, seed):
    x = np.random.default_rng(seed).random((512, 512), "f4")
    return sum(x.T @ np.tanh(x @ w) for _ in range(REPEATS))


def descend(w):
    shared = ray.put(w)
    tasks = [gradient.options(resources=nodes[-seed]).remote(shared, seed) for seed in range(2)]
    return w - 1e-6 * sum(ray.get(tasks))


with ray_cluster.joined(cpus=2 // ray_cluster.SIZE) as nodes:
    w = descend(descend(np.full((512, 512), 1e-3, "f4")))
    started_at = time.time()
    while time.time() < started_at + 6:
        w = descend(w)
    own_clock.note(started_at, role="driver")
