"""500 threads that echo on 2,000 sockets, beside two that fill both cores."""

import hashlib
import resource
import select
import socket
import threading

import pace

THREADS, CONNECTIONS = 500, 1000
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
listener = socket.create_server(("127.0.0.1", 0))
pairs = [
    (socket.create_connection(listener.getsockname()), listener.accept()[0])
    for _ in range(CONNECTIONS)
]
block = bytes(4 << 20)


def echo(ends):
    by_number, ready = {end.fileno(): end for end in ends}, select.poll()
    for end in ends:
        ready.register(end, select.POLLIN)
    while True:
        for number, _ in ready.poll():
            by_number[number].sendall(by_number[number].recv(100))


def churn():
    while True:
        hashlib.sha256(block)  # this lets go of the GIL


def step():
    """Every thread and every socket is used in each step."""
    for number, (near, _) in enumerate(pairs):
        near.sendall(b"ping")
        near.recv(100)
        if number % 20 == 0:
            hashlib.sha256(block)


for first in range(THREADS):
    far_ends = [far for _, far in pairs[first::THREADS]]
    threading.Thread(target=echo, args=[far_ends], daemon=True).start()
threading.Thread(target=churn, daemon=True).start()
pace.repeat(step)
