"""Gradient descent in NumPy, with a new pool in each round, and a socket to report on."""

import multiprocessing
import os
import socket
import subprocess
import sys

import numpy as np

x = np.random.default_rng(0).normal(size=(64, 3))
y = x @ [1, -2, 3]
forks = multiprocessing.get_context("fork")


def gradient(weights, part):
    rows, targets = x[part::2], y[part::2]
    return rows.T @ (rows @ weights - targets) / len(x), os.getpid()


server = socket.create_server(("127.0.0.1", 0))
connection = socket.create_connection(server.getsockname())
# <After the socket is connected>
weights, workers = np.zeros(3), set()
# <Before the training loop>
for _ in range(4):
    with forks.Pool(1) as pool:
        gradients, pids = zip(*pool.starmap(gradient, [(weights, 0), (weights, 1)]), strict=True)
    weights = weights - 0.5 * sum(gradients)
    workers.update(pids)
    connection.sendall(weights.tobytes())
# This process's libraries were loaded before the shell's variables were set, so ask a new one.
asks = "import ctypes; print(ctypes.CDLL('libgomp.so.1').omp_get_max_threads())"
result = {
    "weights": weights,
    "losses": (y.var(), (x @ weights - y).var()),
    "workers": len(workers),
    "no_delay": connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY),
    "threads": int(subprocess.check_output([sys.executable, "-S", "-c", asks])),
}
