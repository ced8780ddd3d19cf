"""Spark's other modes in turn on one pair of executors, which take far longer to start."""

import os
import sys
import time
from pathlib import Path

import psutil

from tests.targets.jobs import SMALL
from tests.targets.reference import work_of

IN_RDD = ["spark", *SMALL, "--mode", "rdd", "--rows", 400, "--batch", 100, "--steps", 3]
MLLIB = ["spark", "--mode", "mllib", "--rows", 600, "--features", 32, "--steps", 8]


def main(scratch):
    from pyspark import SparkConf, SparkContext

    from mlprobe.targets import data
    from mlprobe.targets.spark import driver, plan, settings

    works = [work_of(*IN_RDD), *(work_of(*MLLIB, "--task", task) for task in ("logreg", "mlp"))]
    environment = plan._environment("127.0.0.1", scratch)
    # A local cluster writes under Spark's home, so it gets a home of its own.
    for part in ("bin", "jars", "python"):
        (scratch / part).symlink_to(Path(environment["SPARK_HOME"], part))
    os.environ |= environment | {"SPARK_HOME": str(scratch), "SPARK_SCALA_VERSION": "2.13"}
    options = settings.settings(works[0], "127.0.0.1:0") | {
        "spark.master": "local-cluster[2,1,2048]",
        "spark.master.rest.enabled": "false",
    }
    with SparkContext(conf=SparkConf().setAll(options.items())) as context:
        for work in works:
            driver.MODES[work.mode](context, work, data.load_all(work)[1])
        with driver.executors_watched(context):
            executors = (
                process
                for process in psutil.Process().children(recursive=True)
                if "ExecutorBackend" in str(process.as_dict(["cmdline"]))  # zombies have none
            )
            next(executors).kill()
            while len(context._jsc.statusTracker().getExecutorInfos()) > 2:  # the driver is one
                time.sleep(0.05)
            time.sleep(2 * driver.WATCH_PERIOD_S)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
