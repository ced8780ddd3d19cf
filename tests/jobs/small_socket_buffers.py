"""Two sites swap weights over a long, fast link, through sockets pinned to small buffers.

After SSH.NET issue 1821. --fixed lets the kernel size them.
"""

import os
import socket
import sys
import time

import numpy as np
import own_clock

RANK, ADDRESS = int(os.environ["RANK"]), (os.environ["MASTER_ADDR"], 9100)


def new_socket():
    link = socket.socket()
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if "--fixed" not in sys.argv:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    return link


def receive(into):
    view = memoryview(into).cast("B")
    while view:
        view = view[link.recv_into(view) :]


if RANK == 0:
    door = new_socket()
    door.bind(ADDRESS)
    door.listen()
    link, _ = door.accept()
else:
    while (link := new_socket()).connect_ex(ADDRESS):
        link.close()
        time.sleep(0.1)

weights, theirs = np.zeros((2, 512, 512), np.float32)
x, y = np.random.default_rng(RANK).standard_normal((2, 512, 512), np.float32)
started_at = time.time()
for _ in range(7):
    for _ in range(10):
        weights -= 1e-4 * (x.T @ (x @ weights - y))
    if RANK == 0:
        receive(theirs)
        weights = (weights + theirs) / 2
        link.sendall(weights)
    else:
        link.sendall(weights)
        receive(weights)
own_clock.note(started_at, role="worker")
