"""Keras, fed by tf.data, and then asked for predictions of a few rows at a time."""

from collections import Counter

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(128, 8)).astype("float32")
y = x[:, :1] - 2 * x[:, 1:2]
dataset = tf.data.Dataset.from_tensor_slices((x, y))
dataset = dataset.map(lambda row, target: (row + 0, target))
mapping = type(dataset).__name__
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=False)
losses = model.fit(dataset.batch(32), epochs=3, shuffle=False, verbose=0).history["loss"]
seen = Counter()
model.predict = lambda *given, **options: (
    seen.update(["predict"]) or keras.Model.predict(model, *given, **options)
)
guess = model.predict(x[:2], verbose=0)[0]
result = {
    "weights": np.concatenate([model.get_weights()[0].ravel(), guess.astype("float32")]),
    "losses": (losses[0], losses[-1]),
    "seen": seen,
    "mapping": mapping,
    "steps_per_call": model.steps_per_execution,
    "eager": model.run_eagerly,
    "computes_in": model.layers[0].compute_dtype,
}
