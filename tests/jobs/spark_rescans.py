"""Asks eight questions of one JSON file. With --fixed, its rows are cached."""

import json
import sys
import tempfile
import time

import own_clock
from pyspark.sql import SparkSession

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
unused = {f"field{number}": number / 7 for number in range(30)}
block = "".join(json.dumps({"key": n % 10, "score": n / 7} | unused) + "\n" for n in range(1000))
with tempfile.TemporaryDirectory() as folder:
    with open(f"{folder}/events.json", "w") as file:
        file.writelines([block] * 300)
    rows = spark.read.schema("key int, score double").json(f"{folder}/events.json")
    started_at = time.time()
    if "--fixed" in sys.argv:
        rows = rows.cache()
    for least in range(8):
        rows.selectExpr(f"sum(if(key >= {least}, score, 0))").collect()
    own_clock.note(started_at, role="driver")
spark.stop()
