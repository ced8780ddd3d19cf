"""Dask with two workers of one thread, spread over the lab's nodes. Usage: dask_job.py SCENARIO N.

Node 0 also has the scheduler and the client.
"""

import os
import subprocess
import sys
import time

import dask.array as da
import numpy as np
import own_clock
from distributed import Client, wait

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
HEAD, COUNT = os.environ["MASTER_ADDR"], int(sys.argv[2])
SCHEDULER = f"tcp://{HEAD}:8786"


def gradient(x, w):
    return sum(x.T @ np.tanh(x @ w) for _ in range(COUNT))


def descent():
    """Each step sends the weights to each shard, and its gradient back: 1 MB each way."""
    places = sorted(client.nthreads())
    rows = np.random.default_rng(0).random((512, 512), "f4")
    shards = [client.scatter(rows + n, workers=[place]) for n, place in enumerate(places)]
    w = np.full((512, 512), 1e-3, "f4")
    started_at = time.time()
    while time.time() < started_at + 6:
        tasks = [
            client.submit(gradient, shard, w, workers=[place], pure=False)
            for shard, place in zip(shards, places, strict=True)
        ]
        w = w - 1e-6 * sum(client.gather(tasks))
    return started_at


def boosting():
    from xgboost import dask as xgboost

    client.run(lambda: __import__("xgboost.dask") and None)
    x = da.random.default_rng(0).standard_normal((200_000, 40), chunks=(100_000, 40))
    x, y = client.persist([x, da.sin(x[:, :8]).sum(axis=1)])
    wait([x, y])
    started_at = time.time()
    rows = xgboost.DaskQuantileDMatrix(client, x, y, max_bin=64)
    xgboost.train(client, {"max_depth": 6, "max_bin": 64}, rows, COUNT)
    return started_at


os.environ["PYTHONPATH"] = sys.path[0]  # so that the workers find own_clock
worker = ["dask", "worker", SCHEDULER, "--nthreads=1", "--no-dashboard", "--interface=eth0"]
daemons = [subprocess.Popen(worker) for _ in range(2 // SIZE)]
if RANK == 0:
    daemons.append(subprocess.Popen(["dask", "scheduler", f"--host={HEAD}", "--no-dashboard"]))
    client = Client(SCHEDULER, timeout=60)
    client.wait_for_workers(2)
    started_at = globals()[sys.argv[1]]()
    own_clock.note(started_at, role="bystander")
    client.run(lambda: own_clock.note(started_at, role="worker"))
    client.shutdown()
for daemon in daemons:
    daemon.wait()
