"""An mpi4py job. Usage: ranks.py SCENARIO SECONDS."""

import sys
import time

import numpy as np
from mpi4py import MPI


def work(units):
    return sum(number * number for number in range(units * 30_000))


def even(comm):
    work(10)
    comm.Allreduce(MPI.IN_PLACE, np.ones(100))


def slow_rank(comm):
    work(10 if comm.rank == 1 else 2)
    comm.Allreduce(MPI.IN_PLACE, np.ones(100))


def slow_rank_with_objects(comm):
    result = work(10 if comm.rank == 1 else 2)
    comm.gather(result, root=0)
    comm.barrier()


def large_gradients(comm):
    work(2)
    comm.Allreduce(MPI.IN_PLACE, np.ones(100_000))


world = MPI.COMM_WORLD
deadline = time.monotonic() + float(sys.argv[2])
while world.bcast(time.monotonic() < deadline):
    globals()[sys.argv[1]](world)
