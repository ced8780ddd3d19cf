"""The driver: connect to the cluster, and train in the chosen mode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import SparkConf, SparkContext

from mlprobe.targets import data
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.scorer import tell_launcher
from mlprobe.targets.spark import mllib, sgd
from mlprobe.targets.spark.daemon import wait_for_master
from mlprobe.targets.spark.settings import settings

MODES = {"driver": sgd.train_on_driver, "rdd": sgd.train_in_rdd, "mllib": mllib.train}
WATCH_PERIOD_S = 1.0


@contextmanager
def executors_watched(context: SparkContext) -> Iterator[None]:
    """Spark would replace a lost executor and carry on, which would spoil the measurement."""
    tracker = context._jsc.statusTracker()  # PySpark 4.0 does not wrap getExecutorInfos
    done = threading.Event()

    def executors() -> set[str]:
        known = tracker.getExecutorInfos()  # an executor that is still starting has port 0
        return {f"{each.host()}:{each.port()}" for each in known if each.port()}

    def watch(seen: set[str]) -> None:
        while not done.wait(WATCH_PERIOD_S):
            alive = executors()
            for lost in seen - alive:
                tell_launcher(failed=f"the executor at {lost} died, so the job was ended.")
            seen = alive

    watcher = threading.Thread(target=watch, args=(executors(),))
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def main() -> None:
    assignment = Assignment.from_environment()
    work, master = assignment.work, assignment.addresses["master"][0]
    held_out = data.load_all(work)[1]
    wait_for_master(master)
    conf = SparkConf().setAll(list(settings(work, master).items()))
    with SparkContext(conf=conf) as context, executors_watched(context):
        MODES[work.mode](context, work, held_out)


if __name__ == "__main__":
    main()
