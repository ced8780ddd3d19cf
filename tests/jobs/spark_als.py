"""A small ALS fit. All of its work is Spark's own, in the JVM."""

import argparse
import time

import own_clock
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession

parser = argparse.ArgumentParser()
parser.add_argument("--blocks", type=int, required=True, help="of users, and of items")
args = parser.parse_args()
SETTINGS = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
ratings = spark.range(20_000, numPartitions=2).selectExpr(
    "int(rand(1) * 1000) as user", "int(rand(2) * 500) as item", "float(rand(3) * 5) as rating"
)
als = ALS(rank=10, maxIter=10, numUserBlocks=args.blocks, numItemBlocks=args.blocks, seed=0)
started_at = time.time()
als.fit(ratings)
own_clock.note(started_at, role="driver")
spark.stop()
