"""XGBoost's training matrix is built again for each round. --fixed builds it once."""

import sys
import time

import numpy as np
import own_clock
import xgboost

FIXED, ROUNDS = "--fixed" in sys.argv, 30
x = np.random.default_rng(0).random((60_000, 30), "f4")
y = np.sin(9 * x).sum(1)
rows = booster = None
started_at = time.time()
for _ in range(ROUNDS):
    if rows is None or not FIXED:
        rows = xgboost.QuantileDMatrix(x, y)
    booster = xgboost.train({"max_depth": 6}, rows, 1, xgb_model=booster)
own_clock.note(started_at, role="worker", steps=ROUNDS)
