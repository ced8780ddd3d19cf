"""LightGBM calls a custom metric after each round. --fixed works it out in every 20th."""

import sys
import time

import lightgbm
import numpy as np
import own_clock
from scipy.stats import spearmanr

ROUNDS, EVERY = 110, 20 if "--fixed" in sys.argv else 1
scores = []


def rank_correlation(predicted, data):
    if len(scores) % EVERY == 0:
        scores.append(spearmanr(predicted, data.get_label()).statistic)
    else:
        scores.append(scores[-1])
    return "spearman", scores[-1], True


x = np.random.default_rng(0).random((200_000, 12))
rows = lightgbm.Dataset(x, np.sin(9 * x).sum(1), params={"verbose": -1}).construct()
settings = {"metric": "None", "verbose": -1, "num_threads": 1}
started_at = time.time()
lightgbm.train(settings, rows, ROUNDS, valid_sets=[rows], feval=rank_correlation)
own_clock.note(started_at, role="worker", steps=ROUNDS)
