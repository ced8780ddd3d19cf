"""Plain PySpark jobs, each dominated by one thing. Usage: spark_job.py SCENARIO [PASSES]."""

import random
import sys
import time

import own_clock
from pyspark import SparkConf, SparkContext

conf = SparkConf().set("spark.ui.enabled", "false").set("spark.some.secret", "hunter2")
context = SparkContext(conf=conf.set("spark.ui.showConsoleProgress", "false"))
context.setLogLevel("ERROR")


def collatz(number):
    steps = 0
    while number > 1:
        number = 3 * number + 1 if number % 2 else number // 2
        steps += 1
    return steps


def arithmetic():
    context.range(1, 700_000, numSlices=8).map(collatz).sum()


def one_partition():
    context.range(1, 500_000, numSlices=1).map(collatz).sum()


def cached_objects():
    def record(index):
        return {"id": index, "scores": [index / 7] * 50, "tags": dict.fromkeys("abcdefgh", 1.5)}

    records = context.range(100_000, numSlices=2).map(record).cache()
    for _ in range(20):
        records.count()


def repartition():
    def row(index):
        return index, random.randbytes(2000)

    rows = context.range(100_000, numSlices=4).map(row)
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else 2):
        rows.repartition(16).repartition(8).count()


def keyed(hot):
    def key(index):
        return (0 if hot and index % 10 else index), index

    pairs = context.range(80_000, numSlices=4).map(key).partitionBy(8)
    pairs.map(lambda pair: sum(collatz(pair[1] + n) for n in range(1, 12))).sum()


def hot_key():
    keyed(hot=True)


def even_keys():
    keyed(hot=False)


started_at, start = time.time(), time.perf_counter()
globals()[sys.argv[1]]()
own_clock.note(started_at)
print(time.perf_counter() - start)
context.stop()
