"""Indexes 30 columns of text, with an estimator for each. With --fixed, one does them all."""

import sys
import time

import own_clock
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.sql import SparkSession

SETTINGS = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
names = [f"c{number}" for number in range(30)]
indexed = [f"{name}_index" for name in names]
columns = [f"string(int(rand({seed}) * 8)) as {name}" for seed, name in enumerate(names)]
rows = spark.range(5000, numPartitions=2).selectExpr("double(rand(99) > 0.5) as label", *columns)
if "--fixed" in sys.argv:
    indexers = [StringIndexer(inputCols=names, outputCols=indexed)]
else:
    indexers = [StringIndexer(inputCol=name, outputCol=f"{name}_index") for name in names]
features = VectorAssembler(inputCols=indexed, outputCol="features")
started_at = time.time()
Pipeline(stages=[*indexers, features, LogisticRegression(maxIter=5)]).fit(rows)
own_clock.note(started_at, role="driver")
spark.stop()
