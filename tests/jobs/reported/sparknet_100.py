"""Gradient descent on an RDD that is parsed afresh in each round. --fixed caches it."""

import json
import sys
import time

import numpy as np
import own_clock
from pyspark import SparkConf, SparkContext

ROUNDS = 6


def parse(shard):
    text = json.dumps(np.random.default_rng(shard).random(100).tolist())
    return np.array([json.loads(text) for _ in range(20_000)], "f4")[:, :20].copy()


def gradient(rows, w):
    return rows.T @ (rows @ w - 1) / len(rows)


settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
spark = SparkContext(conf=SparkConf().setAll(settings.items()))
spark.parallelize(range(2), 2).map(np.sqrt).count()
shards = spark.parallelize(range(2), 2).map(parse)
if "--fixed" in sys.argv:
    shards.cache()
w = np.zeros(20, "f4")
started_at = time.time()
for _ in range(ROUNDS):
    w -= 0.01 * shards.map(lambda rows, w=w: gradient(rows, w)).sum()
own_clock.note(started_at, role="driver")
spark.stop()
