"""What a synchronous run must equal: one process, in float64, on each step's whole batch."""

import argparse

import numpy as np

from mlprobe.commands import train
from mlprobe.targets import data, model


def work_of(*arguments, nodes=1):
    parser = argparse.ArgumentParser()
    train.configure(parser)
    return train.work_from(parser.parse_args([str(each) for each in arguments]), nodes)


def reference_score(work):
    shares = [data.load(work, worker) for worker in range(work.workers)]
    parameters = model.initial(work).astype(np.float64)
    for step in range(work.steps):
        batches = [rows.batch(step, work.batch) for rows, _ in shares]
        whole = data.Rows(np.vstack([b.x for b in batches]), np.hstack([b.y for b in batches]))
        parameters -= work.lr * model.gradient(work, parameters, whole)
    return model.evaluate(work, parameters, shares[0][1])
