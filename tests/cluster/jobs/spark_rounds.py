"""Two rounds of arithmetic on a standalone cluster. Usage: spark_rounds.py [HALFWAY_FILE]."""

import os
import sys
from pathlib import Path

from pyspark import SparkConf, SparkContext

settings = {
    "spark.master": f"spark://{os.environ['MASTER_ADDR']}:7077",
    "spark.cores.max": int(os.environ["WORLD_SIZE"]) - 1,
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    # So that Spark itself gives up on a lost executor within seconds.
    "spark.executor.heartbeatInterval": "1s",
    "spark.network.timeoutInterval": "1s",
    "spark.storage.blockManagerHeartbeatTimeoutMs": "8s",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
}


def work(_):
    return sum(number * number % 7 for number in range(4_000_000))


context = SparkContext(conf=SparkConf().setAll(settings.items()))
first = context.range(16, numSlices=16).map(work).sum()
for name in sys.argv[1:]:
    Path(name).touch()
print(first == context.range(16, numSlices=16).map(work).sum())
context.stop()
