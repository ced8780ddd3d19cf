"""Spark's configuration for a piece of work."""

import tempfile

from mlprobe.targets.work import Work

# For JVMs that leave the arithmetic to NumPy: in a run of a minute, the optimizing compiler takes
# more CPU than it saves.
QUICK_JVM = "-XX:TieredStopAtLevel=1"
BASE_MEMORY_MIB = 1024
# Spark gives 60% of a heap to data, MLlib holds rows twice and as float64, and a model in transit
# is copied at each hop. A heap's limit costs nothing until it is used.
HEAP_BYTES_PER_ROW_VALUE = 40
HEAP_BYTES_PER_PARAMETER = 256  # L-BFGS also keeps 20 past vectors


def executor_memory_mib(work: Work) -> int:
    values = max(work.rows // work.workers, work.batch) * work.features
    return driver_memory_mib(work) + (values * HEAP_BYTES_PER_ROW_VALUE >> 20)


def driver_memory_mib(work: Work) -> int:
    return BASE_MEMORY_MIB + (work.parameters * HEAP_BYTES_PER_PARAMETER >> 20)


def settings(work: Work, master: str) -> dict[str, str]:
    compiler = "" if work.mode == "mllib" else QUICK_JVM
    return {
        "spark.master": f"spark://{master}",
        "spark.app.name": f"{work.task} ({work.mode})",
        "spark.driver.host": master.split(":")[0],
        "spark.driver.memory": f"{driver_memory_mib(work)}m",
        "spark.driver.maxResultSize": "0",
        # A killed JVM leaves unpacked libraries behind, so they go where the launcher sweeps.
        "spark.driver.extraJavaOptions": f'{compiler} "-Djava.io.tmpdir={tempfile.gettempdir()}"',
        "spark.executor.extraJavaOptions": f"{compiler} -Djava.io.tmpdir=.",
        "spark.executor.memory": f"{executor_memory_mib(work)}m",
        "spark.executor.cores": "1",
        "spark.cores.max": str(work.workers),
        # Data stays where it was first computed, so wait until every executor can take its share.
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        # A task belongs with its rows, not with the shuffled parameters that it joins to them.
        "spark.shuffle.reduceLocality.enabled": "false",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
