"""Sums with two shuffle partitions on two slots, over plain Parquet files or a generated range."""

import argparse
import tempfile
import time

import own_clock
from pyspark.sql import SparkSession

parser = argparse.ArgumentParser()
parser.add_argument("--partitions", type=int, required=True, help="of the input")
parser.add_argument("--hashes", type=int, required=True, help="for each row")
args = parser.parse_args()
SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.parquet.compression.codec": "none",
}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
hashes = f"transform(sequence(1, {args.hashes}), n -> crc32(sha2(string(id + n), 256)))"
with tempfile.TemporaryDirectory() as folder:
    if args.partitions <= 2:
        spark.range(20_000, numPartitions=args.partitions).write.parquet(f"{folder}/rows")
        rows = spark.read.parquet(f"{folder}/rows")
    else:
        rows = spark.range(20_000, numPartitions=args.partitions)
    started_at = time.time()
    while time.time() - started_at < 5:
        scores = rows.selectExpr("id % 10 as key", f"array_max({hashes}) as score")
        scores.groupBy("key").sum("score").collect()
    own_clock.note(started_at, role="driver")
spark.stop()
