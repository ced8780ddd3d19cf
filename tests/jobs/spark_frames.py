"""DataFrame jobs whose tasks have little to do. Usage: spark_frames.py SCENARIO [--fixed]."""

import sys
import time

import own_clock
from pyspark.sql import SparkSession
from pyspark.sql.functions import avg, col, rand
from pyspark.sql.functions import max as largest

FIXED = "--fixed" in sys.argv
SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "2g",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()


def plan_growth(scores):
    """After Spark pull request 15651: the plan doubles each round, though each is cached."""
    for _ in range(9):
        moved = scores.select(((col("id") + 1) % 2000).alias("id"), col("score").alias("other"))
        mean = (col("score") + col("other")) / 2
        scores = scores.join(moved, "id").select("id", mean.alias("score"))
        scores = scores.localCheckpoint() if FIXED else scores.cache()
        scores.count()


def tiny_tasks(scores):
    """After spark-testing-base issue 293: 2,000 rows go through 200 shuffle partitions."""
    spark.conf.set("spark.sql.shuffle.partitions", "2" if FIXED else "200")
    for _ in range(3):
        means = scores.groupBy((col("id") % 500).alias("key")).agg(avg("score").alias("mean"))
        means.groupBy((col("key") % 50).alias("bucket")).agg(largest("mean")).collect()


def fits_on_driver(scores):
    """Each round collects the rows, and then fits a line to them in the driver's Python."""
    slope = 0.0
    for _ in range(12):
        rows = [(row.id / 2000, row.score) for row in scores.collect()]
        for _ in range(3000):
            slope -= 1e-4 * sum(x * (slope * x - y) for x, y in rows)


def collects_much(scores):
    """Each round collects 8 MB that cannot be compressed."""
    for _ in range(4):
        scores.selectExpr("transform(sequence(1, 500), x -> rand())").collect()


first = spark.range(2000, numPartitions=2).select("id", rand(1).alias("score"))
first.count()
started_at = time.time()
globals()[sys.argv[1]](first)
own_clock.note(started_at, role="driver")
spark.stop()
