"""Workers and servers that run the same code, as TensorFlow's do."""

from collections import Counter
from types import SimpleNamespace

import numpy as np

from mlprobe.analyzers.merge.roles import Weight, _among_alike


class Member:
    """Its pool runs in one bin of start-up, and in one of training."""

    def __init__(self, *pool_cpu_s):
        self.process = self
        self.kernel = SimpleNamespace(pool_cpu=np.array(pool_cpu_s))
        self.traffic = SimpleNamespace(peers=Counter())
        self.ready = 1


def roles_of(members, moved_bytes):
    for (one, other), moved in moved_bytes.items():
        one.traffic.peers[other] = other.traffic.peers[one] = moved
    clues = dict(_among_alike(members))
    # That outweighs the hint that another process was seen in the user's code, and it was not.
    assert all(clue.weight > Weight.HINTED for clue in clues.values())
    return [clues[member].role for member in members]


def test_a_server_that_holds_only_a_bias_does_not_turn_the_workers_into_servers():
    members = [Member(0, 0.6), Member(0, 0.4), Member(0, 0.15), Member(0, 0.1)]
    first, second, weights, bias = members
    moved = {(first, weights): 1e7, (second, weights): 1e7, (first, bias): 1e5, (second, bias): 1e5}
    assert roles_of(members, moved) == ["worker", "worker", "server", "server"]


def test_cpu_that_was_used_in_start_up_does_not_make_a_server_the_worker():
    worker, server = Member(0.1, 0.3), Member(0.9, 0.1)
    assert roles_of([worker, server], {(worker, server): 1e7}) == ["worker", "server"]
