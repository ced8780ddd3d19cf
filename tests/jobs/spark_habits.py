"""Three habits of DataFrame code. The argument names one, or is `pandas`, which is healthy."""

import sys

from pyspark.sql import SparkSession, Window, functions

habit = sys.argv[1]
SETTINGS = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
count = {"udf": 6_000_000, "window": 4_000_000}.get(habit, 400_000)
rows = spark.range(count, numPartitions=4).selectExpr("id", "rand(0) as x", "rand(1) as y")


def iterated(column):
    for _ in range(2_000):
        column = column * 0.5 + 1
    return column


if habit == "udf":
    square = functions.udf(lambda value: value * value, "double")
    rows = rows.select(square("x"), square("y"))
elif habit == "pandas":
    rows = rows.repartition(8).select(functions.pandas_udf(iterated, "double")("x"))
elif habit == "window":
    rows = rows.select(functions.sum("y").over(Window.orderBy("x")))
else:
    for number in range(350):
        rows = rows.withColumn(f"x{number}", functions.col("x") * number)
    rows = rows.limit(10)
rows.write.format("noop").mode("overwrite").save()
spark.stop()
