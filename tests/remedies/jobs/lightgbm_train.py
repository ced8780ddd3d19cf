"""LightGBM."""

import re

import lightgbm
import numpy as np

x = np.random.default_rng(0).normal(size=(2000, 3))
y = x[:, 0] - 2 * x[:, 1]
rows = lightgbm.Dataset(x, y)
options = {"num_threads": 2, "num_leaves": 8, "learning_rate": 0.3, "verbose": -1}
booster = lightgbm.train(options, rows, 10)
guesses = booster.predict(x)
result = {
    "weights": guesses,
    "losses": (y.var(), (guesses - y).var()),
    "threads": int(re.search(r"num_threads: (\d+)", booster.model_to_string())[1]),
    "bins": rows.feature_num_bin(0),
}
