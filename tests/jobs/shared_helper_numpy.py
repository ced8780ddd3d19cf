"""A network in NumPy, whose gradient and evaluation call the same function."""

import argparse
import time

import numpy as np
import own_clock

parser = argparse.ArgumentParser()
parser.add_argument("--batches", type=int, required=True, help="in each evaluation")
args = parser.parse_args()
random = np.random.default_rng(0)
x, y = random.normal(size=(256, 512)), random.normal(size=(256, 10))
first, second = random.normal(size=(512, 512)) / 23, np.zeros((512, 10))


def activations(inputs):
    return np.tanh(inputs @ first)


def gradients(inputs, targets):
    hidden = activations(inputs)
    error = (hidden @ second - targets) / len(inputs)
    return inputs.T @ (error @ second.T * (1 - hidden**2)), hidden.T @ error


def evaluate():
    return np.mean([np.square(activations(x) @ second - y).mean() for _ in range(args.batches)])


started_at, evaluation_s, steps = time.time(), 0, 0
while time.time() - started_at < 5:
    of_first, of_second = gradients(x, y)
    first -= 0.01 * of_first
    second -= 0.01 * of_second
    steps += 1
    if steps % 20 == 10:
        start = time.perf_counter()
        evaluate()
        evaluation_s += time.perf_counter() - start
own_clock.note(started_at, role="worker", sections={"evaluation": evaluation_s})
