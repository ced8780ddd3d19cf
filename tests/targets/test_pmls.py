import multiprocessing
import random
import socket
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.targets.pmls import protocol
from mlprobe.targets.pmls.server import Shard
from mlprobe.targets.pmls.table import Table
from tests.targets.jobs import ENDLESS, SMALL, Job, assert_matches_reference, eventually, train

WORKERS, SERVERS, KEYS, CLOCKS = 3, 2, 4, 40


@pytest.mark.parametrize(
    "options",
    [
        ["--task", "logreg"],
        ["--task", "mlp", "--straggler", "random"],
        ["--task", "mlp", "--hidden-layers", 0, "--workers", 1],
        ["--task", "mlp", "--hidden-layers", 2, "--hidden-width", 512, "--workers", 3],
    ],
)
def test_staleness_zero_matches_one_process(options):
    arguments = ["pmls", *SMALL, "--steps", 40, *options]
    result = train(*arguments)
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] >= 0.75


def test_stale_reads_still_learn():
    options = ["--steps", 200, "--staleness", 3, "--target-accuracy", 0.75]
    result = train("pmls", *SMALL, "--task", "mlp", *options)
    assert result["accuracy"] >= 0.75 and 0 < result["to_accuracy_s"] < result["train_s"]


def test_a_fixed_straggler_is_the_last_worker_and_sleeps():
    with Job("pmls", *ENDLESS, "--task", "mlp", "--batch", 1000, "--straggler", "fixed") as job:
        first, last = sorted(job.wait_for("pmls.worker", 2), key=lambda each: each.pid)
        naps = Counter()

        def napped():
            waits = {
                worker: Path(f"/proc/{worker.pid}/wchan").read_text() for worker in (first, last)
            }
            naps.update(worker for worker, place in waits.items() if "nanosleep" in place)
            return naps[last] >= 5

        eventually(napped)
    assert not naps[first]


def test_more_shards_than_parameters():
    arguments = ["pmls", "--features", 1, "--rows", 30, "--steps", 5, "--workers", 3]
    assert_matches_reference(train(*arguments), *arguments)


def serve(address, index):
    keys = [key for key in range(KEYS) if protocol.server_of(key, SERVERS) == index]
    Shard(address, {key: np.zeros(WORKERS, np.float32) for key in keys}, WORKERS).serve()


def count_clocks(addresses, staleness, me, results, others_ran_ahead):
    """Column w of each row counts worker w's increments, so a read shows exactly how old it is."""
    table, jitter, reads = Table(addresses, staleness), random.Random(me), []
    for clock in range(CLOCKS):
        reads.append([table.get(key).copy() for key in range(KEYS)])
        if me == 0 and clock == 0:
            for _ in range(WORKERS - 1):
                others_ran_ahead.acquire()
        elif me != 0 and clock == staleness:
            others_ran_ahead.release()
        time.sleep(jitter.random() * (0.01 if me == clock // 10 % WORKERS else 0.001))
        for key in range(KEYS):
            table.inc(key, np.eye(WORKERS, dtype=np.float32)[me])
            assert table.get(key)[me] == clock + 1
        table.clock()
    table.synchronize()
    results.put((me, np.array(reads), np.array([table.get(key) for key in range(KEYS)])))


@pytest.mark.parametrize("staleness", [0, 1, 4])
def test_no_worker_reads_beyond_the_staleness_bound(staleness):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]
    fork = multiprocessing.get_context("fork")
    results, gate = fork.Queue(), fork.Semaphore(0)
    processes = [fork.Process(target=serve, args=(addresses[i], i)) for i in range(SERVERS)] + [
        fork.Process(target=count_clocks, args=(addresses, staleness, me, results, gate))
        for me in range(WORKERS)
    ]
    try:
        for process in processes:
            process.start()
        outcomes = [results.get(timeout=60) for _ in range(WORKERS)]
    finally:
        for process in processes:
            process.kill()
            process.join()

    for me, reads, final in outcomes:
        age = np.arange(CLOCKS)[:, None, None] - reads
        assert age.max() <= staleness
        assert (age[:, :, me] == 0).all(), "a worker reads its own writes, each exactly once"
        assert (final == CLOCKS).all()
        if me != 0:  # worker 0 was held at its first clock until these had used all their slack
            assert age.max() == staleness


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 400_000), st.integers(1, 9))
def test_rows_cover_the_vector_and_load_the_servers_equally(length, servers):
    flat = np.arange(length, dtype=np.float32)
    rows = protocol.split(flat, servers)
    assert np.array_equal(np.concatenate(list(rows.values())), flat)
    assert max(map(len, rows.values())) <= protocol.MAX_ROW_LENGTH
    assert len(set(np.bincount([protocol.server_of(key, servers) for key in rows]))) == 1
