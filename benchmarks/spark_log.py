"""Time and memory for a 100 MB and a 1 GB event log: `python -m benchmarks.spark_log`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

START_MS = 1_700_000_000_000
# Real task events are 3 to 8 kB. Short ones put more tasks in a gigabyte, which is the harder case.
PADDING = [
    {"ID": number, "Name": "internal.metrics.x", "Update": 1, "Value": 2} for number in range(14)
]


def write_log(path, size):
    with path.open("w") as file:
        task = 0
        while file.tell() < size:
            launch_ms = START_MS + task // 8 * 100
            info = {
                "Launch Time": launch_ms,
                "Finish Time": launch_ms + 95,
                "Executor ID": str(task % 8),
            }
            event = {
                "Event": "SparkListenerTaskEnd",
                "Stage ID": task // 200,
                "Task Info": info | {"Accumulables": PADDING},
                "Task Metrics": {"Executor Run Time": 90, "Executor CPU Time": 80_000_000},
            }
            file.write(json.dumps(event) + "\n")
            task += 1
    return task


seconds = []
with tempfile.TemporaryDirectory() as folder:
    for size in (10**8, 10**9):
        log = Path(folder, "log")
        tasks = write_log(log, size)
        start = time.perf_counter()
        report = subprocess.Popen(
            [sys.executable, "-m", "mlprobe", "report", "-o", folder, log],
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(report.pid, 0)
        assert status == 0
        seconds.append(time.perf_counter() - start)
        print(
            f"{size / 1e6:5.0f} MB, {tasks:,} tasks: {seconds[-1]:.1f} s,"
            f" {usage.ru_maxrss / 1024:.0f} MB of memory"
        )
print(f"ten times the size takes {seconds[1] / seconds[0]:.1f} times as long")
