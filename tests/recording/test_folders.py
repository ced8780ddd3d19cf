"""Which recordings make up one run."""

import random

import pytest

from mlprobe.recording.folders import runs_in
from mlprobe.recording.header import Header
from mlprobe.recording.writer import Writer


def grouped(folder, recordings):
    """Each is its run's name, then its node, job id, rank, start and length."""
    folder.mkdir(exist_ok=True)
    for serial, (run, node, job_id, rank, start_s, length_s) in enumerate(recordings):
        header = Header(node=node, started_at=1.8e9 + start_s, command=[], job_id=job_id, rank=rank)
        Writer(folder / f"{run}-{serial}.mlprobe", header).close(int(length_s * 1e6))
    runs = runs_in(folder, pytest.fail)
    return ["".join(sorted(file.path.name[0] for file in run)) for run in runs]


CASES = {
    "commands in one shell": [("a", "n", "5.0", 0, 0, 9), ("b", "n", "5.0", 0, 10, 9)],
    "commands in one allocation": [("a", "n", "5", None, 0, 9), ("b", "n", "5", None, 10, 9)],
    "containers with one id": [("a", "c1", "7", 0, 0, 9), ("b", "c2", "7", 0, 60, 9)],
    "array elements": [("a", "n", "5_1", None, 0, 9), ("b", "n", "5_2", None, 1, 9)],
    "no id": [("a", "n", None, 0, 0, 9), ("a", "m", None, 1, 5, 9), ("b", "n", None, 2, 20, 9)],
    "a late rank": [("a", "n", "5.0", 0, 0, 1), ("a", "n", "5.0", 1, 2, 1)],
    "a clock an hour off": [("a", "n", "5", None, 0, 9), ("a", "m", "5", None, 3600.3, 0)],
    "a host that joins only the second run": [
        *(("a", "n", "5", None, 0, 9), ("b", "n", "5", None, 10, 9), ("b", "m", "5", None, 11, 8))
    ],
    "hosts that take turns": [
        *(("a", "n", "5", 0, 0, 9), ("a", "m", "5", 1, 0, 9), ("b", "n", "5", 0, 50, 9)),
        *(("b", "o", "5", 1, 50, 9), ("c", "m", "5", 0, 99, 9), ("c", "o", "5", 1, 99, 9)),
    ],
}


@pytest.mark.parametrize("case", CASES)
def test_runs_are_told_apart(tmp_path, case):
    names = [recording[0] for recording in CASES[case]]
    assert grouped(tmp_path, CASES[case]) == [n * names.count(n) for n in sorted(set(names))]


def test_runs_with_one_id_are_told_apart_whatever_the_hosts_clocks_say(tmp_path):
    for seed in range(100):
        chance, start_s, recordings = random.Random(seed), 0, []
        skews_s = [chance.uniform(-1, 1) * chance.choice([0, 10, 5000]) for _ in range(3)]
        names = "abcd"[: chance.randint(1, 4)]
        for name in names:
            length_s = chance.uniform(3, 30)
            for rank in range(6):
                began_s = start_s + skews_s[rank // 2] + chance.random()
                known = rank if seed % 2 else None
                recordings.append((name, f"n{rank // 2}", "5", known, began_s, length_s))
            start_s += length_s + chance.uniform(1.1, 20)
        assert grouped(tmp_path / str(seed), recordings) == [name * 6 for name in names], seed
