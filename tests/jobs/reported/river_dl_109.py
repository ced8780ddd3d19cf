"""A Keras LSTM is compiled with run_eagerly left on. --fixed turns it off."""

import sys
import time

import keras
import numpy as np
import own_clock

STEPS = 50
x = np.random.default_rng(0).random((STEPS * 32, 30, 8), "f4")
model = keras.Sequential([keras.Input((30, 8)), keras.layers.LSTM(32), keras.layers.Dense(1)])
model.compile("adam", "mse", run_eagerly="--fixed" not in sys.argv)
started_at = time.time()
model.fit(x, x.mean((1, 2)), batch_size=32, verbose=0)
own_clock.note(started_at, role="worker", steps=STEPS)
