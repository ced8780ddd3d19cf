"""LightGBM starts a thread for each core, in a container that may use less than one.

--fixed asks for one thread.
"""

import os
import sys
import time

import lightgbm
import numpy as np
import own_clock

ROUNDS = 160
x = np.random.default_rng(0).random((8000, 20))
rows = lightgbm.Dataset(x, np.sin(9 * x).sum(1), params={"verbose": -1}).construct()
threads = 1 if "--fixed" in sys.argv else os.cpu_count()
started_at = time.time()
lightgbm.train({"num_threads": threads, "num_leaves": 127, "verbose": -1}, rows, ROUNDS)
own_clock.note(started_at, role="worker", steps=ROUNDS)
