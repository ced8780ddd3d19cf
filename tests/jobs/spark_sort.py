"""Sorts 400 MB in two partitions. Unless it is --fixed, its tasks have under 20 MB each."""

import sys
import time

import own_clock
from pyspark.sql import SparkSession

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "2g",
    "spark.memory.fraction": "0.8" if "--fixed" in sys.argv else "0.02",
    "spark.buffer.pageSize": "1m",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
columns = [f"rand({seed}) as x{seed}" for seed in range(24)]
rows = spark.range(2_000_000, numPartitions=2).selectExpr("id", *columns)
started_at = time.time()
rows.repartition("id").sortWithinPartitions("x0").write.format("noop").mode("overwrite").save()
own_clock.note(started_at, role="driver")
spark.stop()
