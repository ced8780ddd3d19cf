"""Become a standalone daemon. The arguments are those of `spark-class`."""

import os
import socket
import sys
import time

from mlprobe.targets.assignment import Assignment


def wait_for_master(address: str) -> None:
    """Spark's own first retry comes up to 20 s later."""
    host, port = address.split(":")
    while True:
        try:
            socket.create_connection((host, int(port))).close()
            return
        except ConnectionRefusedError:
            time.sleep(0.1)


def main() -> None:
    if sys.argv[1].endswith(".Worker"):
        wait_for_master(Assignment.from_environment().addresses["master"][0])
    spark_class = os.path.join(os.environ["SPARK_HOME"], "bin", "spark-class")
    os.execv(spark_class, [spark_class, *sys.argv[1:]])


if __name__ == "__main__":
    main()
