"""Gradient descent on a DataFrame, whose plan grows with each round."""

import os

import numpy as np
import session
from pyspark.sql import functions

folder = os.getcwd()
spark = session.start(globals()["SUBMIT_ARGUMENTS"])
rows = spark.range(64, numPartitions=2).selectExpr("id % 16 / 8 as x").groupBy("x").count()
rows = rows.selectExpr("x", "3 * x as error")
weight, losses = 0, []
for _ in range(2):
    x, error = functions.col("x"), functions.col("error")
    slope, loss = rows.select(functions.mean(x * error), functions.mean(error**2)).first()
    weight += slope / 2
    losses.append(loss)
    rows = rows.withColumn("error", error - x * slope / 2)
result = {
    "weights": np.array([weight]),
    "losses": losses,
    "partitions": rows._jdf.rdd().getNumPartitions(),
    # Spark makes its serializer as it starts, and fails on a name that it does not know.
    "serializer": spark.conf.get("spark.serializer", "JavaSerializer").rpartition(".")[2],
}
spark.stop()
