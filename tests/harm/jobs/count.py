"""The least that Spark can be asked: one job, in the JVM alone."""

import sys

from pyspark import SparkContext

with SparkContext() as context:
    numbers = context._jvm.java.util.Collections.nCopies(1000, 1)
    print(context._jsc.parallelize(numbers, 2).count())
sys.exit(3)
