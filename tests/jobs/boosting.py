"""Distributed XGBoost or LightGBM. Usage: boosting.py LIBRARY ROUNDS."""

import json
import os
import socket
import sys
import time

import numpy as np

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MASTER, PORT = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
ROUNDS = int(sys.argv[2])
x = np.random.default_rng(RANK).standard_normal((40_000, 40), dtype=np.float32)
y = np.sin(x[:, :8]).sum(axis=1)


def with_xgboost():
    import xgboost

    if RANK == 0:
        tracker = xgboost.tracker.RabitTracker(n_workers=SIZE, host_ip=MASTER, port=PORT)
        tracker.start()
    where = {"dmlc_tracker_uri": MASTER, "dmlc_tracker_port": PORT, "dmlc_retry": 20}
    with xgboost.collective.CommunicatorContext(**where):
        rows = xgboost.QuantileDMatrix(x, y, nthread=1, max_bin=64)
        start = time.perf_counter()
        xgboost.train({"max_depth": 5, "nthread": 1, "max_bin": 64}, rows, ROUNDS)
        train_s = time.perf_counter() - start
    if RANK == 0:
        tracker.wait_for()
    return train_s


def with_lightgbm():
    import lightgbm

    machines = ",".join(f"{socket.gethostbyname(f'node{rank}')}:{PORT}" for rank in range(SIZE))
    settings = {"tree_learner": "data", "machines": machines, "num_machines": SIZE, "max_bin": 63}
    settings |= {"local_listen_port": PORT, "num_threads": 1, "verbose": -1, "num_leaves": 15}
    booster = lightgbm.Booster(settings, lightgbm.Dataset(x, y, params=settings))
    start = time.perf_counter()
    for _ in range(ROUNDS):
        booster.update()
    return time.perf_counter() - start


train_s = globals()[f"with_{sys.argv[1]}"]()
if RANK == 0:
    print(json.dumps({"train_s": train_s}))
