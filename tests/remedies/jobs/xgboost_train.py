"""XGBoost."""

import json

import numpy as np
import xgboost

x = np.random.default_rng(0).normal(size=(2000, 3))
y = x[:, 0] - 2 * x[:, 1]
options = {"nthread": 2, "max_depth": 3}
booster = xgboost.train(options, xgboost.DMatrix(x, y), 10)
guesses = booster.predict(xgboost.DMatrix(x))
learner = json.loads(booster.save_config())["learner"]
result = {
    "weights": guesses,
    "losses": (y.var(), (guesses - y).var()),
    "threads": int(learner["generic_param"]["nthread"]),
    "bins": int(learner["gradient_booster"]["tree_train_param"]["max_bin"]),
}
