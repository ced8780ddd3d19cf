"""PySpark on two cores: each step shuffles and sums some Python objects."""

import operator

import pace
from pyspark import SparkConf, SparkContext

settings = {"ui.enabled": "false", "driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}
context = SparkContext(
    "local[2]", conf=SparkConf().setAll((f"spark.{k}", v) for k, v in settings.items())
)
rows = context.range(200_000, numSlices=2).map(lambda n: (n * 7919 % 50_000, float(n)))
pace.repeat(lambda: rows.reduceByKey(operator.add).count())
context.stop()
