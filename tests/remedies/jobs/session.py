"""A small Spark session on loopback, with the `--conf` arguments of spark-submit."""

import os
import tempfile

from pyspark.sql import SparkSession

_SMALL = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.ui.enabled": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "4",
}


def start(arguments):
    assert set(arguments[::2]) <= {"--conf"}
    options = _SMALL | dict(pair.split("=", 1) for pair in arguments[1::2])
    options["spark.sql.warehouse.dir"] = os.path.abspath("warehouse")
    # The JVM outlives this job's folder.
    os.chdir(tempfile.gettempdir())
    return SparkSession.Builder().config(map=options).getOrCreate()
