"""Only the gradient is jitted, and Adam runs one operation at a time. --fixed jits the step."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import own_clock

STEPS = 2600


@jax.jit
@jax.grad
def gradient(params, x):
    for w, b in params:
        x = jnp.tanh(x @ w + b)
    return jnp.mean(x**2)


def step(params, mean, spread, x):
    grads = gradient(params, x)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
    spread = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, spread, grads)
    moves = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + 1e-8), mean, spread)
    return jax.tree.map(lambda p, move: p - 1e-4 * move, params, moves), mean, spread


if "--fixed" in sys.argv:
    step = jax.jit(step)
random = np.random.default_rng(0)
params = [(jnp.array(random.normal(size=(32, 32)) / 6), jnp.zeros(32)) for _ in range(8)]
zeros = jax.tree.map(jnp.zeros_like, params)
x = jnp.array(random.normal(size=(64, 32)))
state = step(params, zeros, zeros, x)
started_at = time.time()
for _ in range(STEPS):
    state = step(*state, x)
jax.block_until_ready(state)
own_clock.note(started_at, role="worker", steps=STEPS)
