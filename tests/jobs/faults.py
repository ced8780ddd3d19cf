"""Jobs that each have one fault, and the same jobs without it.

Usage: faults.py FAULT broken|fixed|advised [STEPS]. `fixed` is healthy, and `advised` does the same
work as `broken` in the way that mlprobe advises. Those that exchange need the lab's variables.
Rank 0 prints the seconds that the steps took.
"""

import gc
import json
import multiprocessing
import os
import pickle
import socket
import sys
import tempfile
import threading
import time

import own_clock

FAULT, STATE = sys.argv[1:3]
BROKEN, ADVISED = STATE == "broken", STATE == "advised"
STEPS = int(sys.argv[3]) if sys.argv[3:] else 60
RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
PORT = int(os.environ.get("MASTER_PORT", 0))


def work(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        sum(range(2000))


def dial(host, no_delay=True):
    while (sock := socket.socket()).connect_ex((host, PORT)):
        time.sleep(0.02)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, no_delay)
    return sock


def pair_up(host="node0", no_delay=True):
    if RANK:
        return dial(host, no_delay)
    sock = socket.create_server(("", PORT)).accept()[0]
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, no_delay)
    return sock


def take(sock):
    size = int.from_bytes(sock.recv(4, socket.MSG_WAITALL), "big")
    return sock.recv(size, socket.MSG_WAITALL) if size else b""


def put(sock, data):
    sock.sendall(len(data).to_bytes(4, "big") + data)


def swap(sock, data, send=put):
    if RANK == 0:
        send(sock, data)
    theirs = take(sock)
    if RANK:
        send(sock, data)
    return theirs


def saturated_link():
    """The lab's speed makes it broken or fixed."""
    sock = pair_up()
    while True:
        yield work(40), swap(sock, bytes(100_000 if ADVISED else 200_000))


def wrong_interface():
    sock = pair_up("node0" if BROKEN else "10.77.1.1")
    while True:
        yield work(40), swap(sock, bytes(200_000))


def round_trips():
    sock = pair_up()
    while True:
        work(40)
        yield [swap(sock, bytes(100)) for _ in range(20)] if BROKEN else swap(sock, bytes(2000))


def nagle_stall():
    def in_two_writes(sock, data):
        sock.sendall(len(data).to_bytes(4, "big"))
        sock.sendall(data)

    sock = pair_up(no_delay=not BROKEN)
    while True:
        yield work(30), swap(sock, bytes(100), in_two_writes)


def hot_server():
    """Ranks 0 and 1 serve, and the others work."""
    if RANK < 2:
        listener = socket.create_server(("", PORT))
        clients = [listener.accept()[0] for _ in range(SIZE - 2)]
        while True:
            yield [put(client, data) for client, data in [(c, take(c)) for c in clients]]
    servers = [dial("node0"), dial("node1")]
    while True:
        work(20)
        for server, size in zip(
            servers, (95_000, 5000) if BROKEN else (50_000, 50_000), strict=True
        ):
            put(server, bytes(size))
        yield [take(server) for server in servers]


def serialization_hotspot():
    sock = pair_up()
    records = [{"id": i, "score": i / 3} for i in range(40_000)]
    packed = pickle.dumps(records)
    while True:
        work(30)
        yield pickle.loads(swap(sock, pickle.dumps(records))) if BROKEN else swap(sock, packed)


def straggler():
    sock = pair_up()
    while True:
        yield work(60 if ADVISED else 80 if BROKEN and RANK else 40), swap(sock, bytes(10_000))


def checkpoint_stall():
    import numpy as np

    sock = pair_up()
    weights = np.random.default_rng(0).random(1_000_000)
    for step in range(STEPS):
        if RANK == 0 and STATE != "fixed" and step % (40 if ADVISED else 10) == 5:
            with tempfile.TemporaryFile() as file:
                np.savez_compressed(file, weights)
        yield work(40), swap(sock, bytes(10_000))


def hang():
    sock = pair_up()
    for step in range(STEPS):
        if BROKEN and step == STEPS // 2:
            sock.settimeout(3)
            take(sock)
        yield work(40), swap(sock, bytes(10_000))


def produce(batches):
    while True:
        time.sleep(0 if STATE == "fixed" else 0.08)
        batches.put(bytes(1000))


def slow_input():
    batches = multiprocessing.Queue(2)
    for _ in range(5 if ADVISED else 1):
        multiprocessing.Process(target=produce, args=(batches,), daemon=True).start()
    while True:
        yield batches.get(), work(40)


def driver_bound():
    with multiprocessing.Pool(2) as pool:
        while True:
            yield (
                work(40 if BROKEN else 0),
                pool.map(work, [10 if BROKEN else 30 if ADVISED else 50] * 2),
            )


def pin(core):
    os.sched_setaffinity(0, {core})


def cpu_affinity():
    cores = sorted(os.sched_getaffinity(0))
    with multiprocessing.Pool(2, pin if BROKEN else None, cores[:1]) as pool:
        while True:
            yield pool.map(work, [40] * 2)


def cpu_allotment():
    count = 3 if BROKEN else 1
    with multiprocessing.Pool(count) as pool:
        while True:
            yield pool.map(work, [90 // count] * count, chunksize=1)


def oversubscription():
    count = len(os.sched_getaffinity(0)) * (5 if BROKEN else 1)
    with multiprocessing.Pool(count) as pool:
        while True:
            yield pool.map(work, [12 if BROKEN else 60] * count, chunksize=1)


def cpu_throttled():
    """The lab's quota makes it broken or fixed."""
    while True:
        yield work(40)


def gc_pauses():
    kept = [[index] for index in range(300_000)]
    if not BROKEN:
        gc.freeze()
    while kept:
        yield work(30), [[] for _ in range(1000 if STATE == "fixed" else 150_000)]


def gil_contention():
    def monitor():
        while True:
            work(1)
            if not BROKEN:
                time.sleep(0.2)

    threading.Thread(target=monitor, daemon=True).start()
    while True:
        yield work(40)


if __name__ == "__main__":
    steps = globals()[FAULT]()
    next(steps)
    started_at, start = time.time(), time.perf_counter()
    for _ in range(STEPS - 1):
        next(steps)
    own_clock.note(started_at)
    if RANK == 0:
        print(json.dumps({"train_s": time.perf_counter() - start}))
    steps.close()
