"""Mini-batch SGD on RDDs, with the parameters on the driver or in an RDD of their own."""

import math
from collections.abc import Iterable
from functools import partial
from operator import add

import numpy as np
from pyspark import RDD, Broadcast, SparkContext, StorageLevel

from mlprobe.targets import data, model
from mlprobe.targets.data import Rows
from mlprobe.targets.scorer import Scorer
from mlprobe.targets.work import Work

Block = tuple[int, np.ndarray]


def cached_batches(context: SparkContext, work: Work) -> list[RDD]:
    """An RDD of (worker, rows) for each step, up to the one where the batches repeat.

    PySpark pipes a whole cached partition to Python for each task. With one RDD for all the rows,
    every step would pay for the rows that it does not use.
    """
    workers = range(work.workers)
    shares = (
        context.parallelize([(worker, worker) for worker in workers], work.workers)
        .partitionBy(work.workers)
        .mapValues(lambda worker: data.load(work, worker)[0])
        .persist(StorageLevel.MEMORY_AND_DISK)
    )
    sizes = [len(range(worker, work.rows, work.workers)) for worker in workers]
    period = math.lcm(*(size // math.gcd(size, work.batch) for size in sizes))
    batches = []
    for step in range(min(period, work.steps)):
        batch = shares.mapValues(partial(Rows.batch, step=step, size=work.batch))
        batch.persist(StorageLevel.MEMORY_AND_DISK).count()
        batches.append(batch)
    shares.unpersist()
    return batches


def train_on_driver(context: SparkContext, work: Work, held_out: Rows) -> None:
    batches = cached_batches(context, work)
    parameters = model.initial(work)
    scorer = Scorer(work, held_out)
    for step in range(work.steps):
        shared = context.broadcast(parameters)
        total = batches[step % len(batches)].treeAggregate(
            0, partial(add_gradient, work, shared), add
        )
        shared.destroy()
        parameters -= work.lr / work.workers * total
        scorer.progress(step + 1, parameters)
    scorer.finish(parameters)


def add_gradient(
    work: Work, shared: Broadcast, total: np.ndarray | int, share: tuple[int, Rows]
) -> np.ndarray:
    return total + model.gradient(work, shared.value, share[1])


def train_in_rdd(context: SparkContext, work: Work, held_out: Rows) -> None:
    batches = cached_batches(context, work)
    blocks = context.parallelize(split(work, model.initial(work)), work.workers)
    blocks = materialized(blocks.partitionBy(work.workers))
    scorer = Scorer(work, held_out)
    for step in range(work.steps):
        copies = blocks.flatMap(lambda block: [(worker, block) for worker in range(work.workers)])
        # Partitioned like the rows beforehand, or the join would shuffle the rows as well.
        joined = batches[step % len(batches)].cogroup(
            copies.partitionBy(work.workers), work.workers
        )
        parts = joined.values().flatMap(lambda group: stepped_blocks(work, *group))
        previous, blocks = blocks, materialized(parts.reduceByKey(add, work.workers))
        previous.unpersist()
        scorer.progress(step + 1)
    scorer.finish(assembled(blocks.collect()))


def stepped_blocks(work: Work, batch: Iterable[Rows], blocks: Iterable[Block]) -> list[Block]:
    """One worker's part of the mean of the models after a step on each worker's rows."""
    [rows], parameters = batch, assembled(blocks)
    parameters -= work.lr * model.gradient(work, parameters, rows)
    return split(work, parameters / work.workers)


def split(work: Work, flat: np.ndarray) -> list[Block]:
    return list(enumerate(np.array_split(flat, work.workers)))


def assembled(blocks: Iterable[Block]) -> np.ndarray:
    return np.concatenate([values for _, values in sorted(blocks, key=lambda block: block[0])])


def materialized(rdd: RDD) -> RDD:
    """Computed now, and cut from its lineage, which would otherwise grow with every step."""
    rdd.localCheckpoint()
    rdd.count()
    return rdd
