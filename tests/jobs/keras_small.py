"""A Keras model that is fitted once for each batch, in tiny steps, or in healthy ones."""

import sys

import keras
import numpy as np

way = sys.argv[1]
x = np.random.default_rng(0).normal(size=(20_000, 64)).astype("float32")
y = x[:, :10].argmax(1)
width = 1024 if way == "healthy" else 32
layers = [keras.layers.Dense(width, "relu"), keras.layers.Dense(width), keras.layers.Dense(10)]
model = keras.Sequential(layers)
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
if way == "fit":
    for _ in range(60):
        model.fit(x[:32], y[:32], verbose=0)
elif way == "steps":
    model.fit(x, y, batch_size=8, epochs=2, verbose=0)
else:
    model.fit(x, y, batch_size=512, epochs=4, verbose=0)
