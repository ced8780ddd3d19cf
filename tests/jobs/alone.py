"""Small programs for one machine, each slow in its own way. Usage: alone.py SCENARIO [ARGUMENT]."""

import multiprocessing
import os
import pickle as codec
import queue
import socket
import sys
import threading
import time

import own_clock

END = time.monotonic() + 3
shrink = codec.dumps


def running():
    return time.monotonic() < END


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))
    return seconds


def serialize():
    """Arithmetic, whatever its name says."""
    while running():
        work(0.05)


def aliased():
    rows = [[i / 3, str(i)] for i in range(50_000)]
    while running():
        shrink(rows)


def threaded():
    thread = threading.Thread(target=aliased)
    thread.start()
    thread.join()


def naps():
    while running():
        work(0.01)
        time.sleep(0.09)


def waits():
    threading.Event().wait(3)


def produce(batches):
    while True:
        batches.put(work(0.08))


def consume(batches, producer):
    producer(target=produce, args=(batches,), daemon=True).start()
    while running():
        batches.get()
        work(0.01)


def fed_by_process():
    consume(multiprocessing.Queue(2), multiprocessing.Process)


def fed_by_thread():
    consume(queue.Queue(2), threading.Thread)


def pool():
    with multiprocessing.Pool(2) as workers:
        workers.map(work, [0.1] * 56, chunksize=1)


def big_arguments():
    rows = [{"id": i, "scores": [i / 3]} for i in range(20_000)]
    with multiprocessing.Pool(2) as workers:
        while running():
            workers.map(len, [rows] * 8, chunksize=1)


def busy_driver():
    with multiprocessing.Pool(2) as workers:
        while running():
            workers.map(work, [0.01] * 2)
            work(0.1)


def client(port):
    with socket.create_connection(("127.0.0.1", int(port))) as sock:
        while running():
            sock.sendall(b"x")
            sock.recv(1)


def short_connections(host, port):
    for _ in range(300):
        with socket.create_connection((host, int(port))) as sock:
            sock.sendall(bytes(10_000))
            sock.shutdown(socket.SHUT_WR)
            sock.recv(1)
        time.sleep(0.002)


def syncs(path):
    with open(path, "wb") as file:
        while running():
            os.pwrite(file.fileno(), bytes(4 << 20), 0)
            os.fsync(file.fileno())


if __name__ == "__main__":
    started_at = time.time()
    globals()[sys.argv[1]](*sys.argv[2:])
    own_clock.note(started_at)
