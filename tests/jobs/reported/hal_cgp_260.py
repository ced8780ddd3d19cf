"""An evolution strategy starts a new process pool for each generation. --fixed keeps one."""

import multiprocessing
import sys
import time

import numpy as np
import own_clock


def fitness(genome):
    x = np.linspace(-1, 1, 50_000)
    return -np.abs(np.polyval(genome, x) - np.sin(3 * x)).mean()


def evolve(parent, pool):
    offspring = parent + np.random.default_rng().normal(0, 0.1, (60, len(parent)))
    return offspring[np.argmax(pool.map(fitness, offspring))]


if __name__ == "__main__":
    processes, parent = multiprocessing.get_context("spawn"), np.zeros(24)
    started_at = time.time()
    if "--fixed" in sys.argv:
        with processes.Pool(2) as pool:
            for _ in range(25):
                parent = evolve(parent, pool)
    else:
        for _ in range(25):
            with processes.Pool(2) as pool:
                parent = evolve(parent, pool)
    own_clock.note(started_at, role="bystander")
