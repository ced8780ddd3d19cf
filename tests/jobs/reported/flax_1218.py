"""Each step jits a new closure, so JAX compiles it again. --fixed jits one function once."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import own_clock

STEPS = 60


def loss(params, x):
    for w in params:
        x = jax.nn.gelu(x @ w)
    return jnp.mean(x**2)


def fresh_gradient(params, x):
    return jax.jit(jax.grad(lambda p, x: loss(p, x)))(params, x)


gradient = jax.jit(jax.grad(loss)) if "--fixed" in sys.argv else fresh_gradient
random = np.random.default_rng(0)
params = [jnp.array(random.normal(size=(256, 256)) / 16) for _ in range(3)]
x = jnp.array(random.normal(size=(1024, 256)))
started_at = time.time()
for _ in range(STEPS):
    params = [w - 0.01 * g for w, g in zip(params, gradient(params, x), strict=True)]
jax.block_until_ready(params)
own_clock.note(started_at, role="worker", steps=STEPS)
