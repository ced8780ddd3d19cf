"""Q-learning that calls Keras's predict() for each action. --fixed calls the model itself."""

import sys
import time

import keras
import numpy as np
import own_clock

FIXED = "--fixed" in sys.argv
random = np.random.default_rng(0)
layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(4)]
model = keras.Sequential([keras.Input((8,)), *layers])
model.compile("adam", "mse")
model.train_on_batch(np.zeros((8, 8), "f4"), np.zeros((8, 4), "f4"))
state = random.random((1, 8), "f4")
started_at = time.time()
for _ in range(12):
    states, targets = [], []
    for _ in range(8):
        if FIXED:
            values = np.array(model(state, training=False))
        else:
            values = model.predict(state, verbose=0)
            values = values.copy()
        values[0, values.argmax()] = state.sum()
        states.append(state)
        targets.append(values)
        state = random.random((1, 8), "f4")
    model.train_on_batch(np.concatenate(states), np.concatenate(targets))
own_clock.note(started_at, role="worker")
