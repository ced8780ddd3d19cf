"""Spark, in the JVM and in Python."""

import re

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Role

_SPARK = "org.apache.spark"
DRIVER_CLASS = f"{_SPARK}.deploy.SparkSubmit"
EXECUTOR_CLASS = re.compile(rf"{_SPARK}\.\S*ExecutorBackend")
EXECUTOR_ID = re.compile(r"--executor-id (\S+)")
SLOTS = re.compile(r"(?:--cores |local\[)(\d+)")
PYTHON_WORKER = re.compile(r"^\S+ -m pyspark\.")
# The functions in which PySpark starts its JVM and its context.
STARTS_SESSION = ("launch_gateway", "_do_init", "getOrCreate")
# Stages that shuffle only to add up gradients.
AGGREGATING_STAGES = r"tree(?:Aggregate|Reduce)"

PLATFORM = Platform(
    packages=f"pyspark py4j {_SPARK}",
    frames=[
        # A task pulls its rows through a chain of iterators, so the shuffle writer at its end is on
        # the stack during all of its work. Whatever is pulled is task code again.
        rules.computes(
            f"{_SPARK}.rdd.RDD.iterator scala.collection.Iterator$$anon$*.*[nN]ext*"
            f" {_SPARK}.sql.catalyst.expressions.GeneratedClass*.processNext"
            f" {_SPARK}.InterruptibleIterator.*[nN]ext"
        ),
        rules.shuffles(
            f"{_SPARK}.shuffle.* {_SPARK}.storage.ShuffleBlockFetcherIterator*"
            f" {_SPARK}.network.shuffle.* {_SPARK}.storage.DiskBlockObjectWriter*"
            f" {_SPARK}.util.collection.ExternalSorter* {_SPARK}.sql.execution.UnsafeRowSerializer*"
            f" {_SPARK}.MapOutputTracker* pyspark*.rdd.add_shuffle_key pyspark.shuffle._spill"
            # Only a shuffle reads its stream as keys and values.
            f" {_SPARK}.serializer.DeserializationStream$$anon$2.getNext"
        ),
        rules.exchanges(
            f"{_SPARK}.broadcast.* {_SPARK}.api.python.PythonBroadcast* pyspark*.broadcast.*"
            f" {_SPARK}.scheduler.TaskResultGetter* {_SPARK}.network.*"
            f" {_SPARK}.rpc.netty.NettyRpcEnv.*",
            kind=FrameKind.WORK,
        ),
        rules.serializes(
            f"{_SPARK}.serializer.Java* {_SPARK}.serializer.Kryo*"
            f" {_SPARK}.sql.execution.arrow.Arrow*Writer* {_SPARK}.api.python.PythonWorkerUtils$.*"
            f" {_SPARK}.sql.execution.python.EvaluatePython*"
            f" {_SPARK}.api.python.PythonRDD$.write$* {_SPARK}.api.python.PythonRDD$.writeUTF"
            " pyspark*.serializers.dumps pyspark*.serializers.loads"
            " pyspark*.serializers.*arrow_to_pandas pyspark*.serializers._create_batch"
            " pyspark*.serializers._create_array pyspark.sql.types.toInternal"
            " pyspark.sql.types.fromInternal"
        ),
        # The socket between a task's thread and its Python worker carries serialized rows.
        rules.serializes(
            "pyspark.serializers._*_with_length pyspark.serializers.read_*"
            " pyspark.serializers.write_*",
            kind=FrameKind.CODEC_AND_EXCHANGE,
        ),
        # This one also pulls the rows that it feeds to Python.
        rules.serializes(f"{_SPARK}.api.python.*Runner$ReaderInputStream.*", kind=FrameKind.WORK),
        rules.reads(
            f"{_SPARK}.sql.execution.datasources.FileScanRDD* {_SPARK}.rdd.*HadoopRDD$$anon*",
            kind=FrameKind.WORK,
        ),
        rules.saves(f"{_SPARK}.rdd.ReliableCheckpointRDD$.write*", kind=FrameKind.WORK),
        Rule(f"{_SPARK}.sql.catalyst.* {_SPARK}.sql.execution.QueryExecution*", tag=Tag.PLANS),
        Rule("py4j.*.send_command", kind=FrameKind.JOIN, tag=Tag.SPARK_DRIVER),
    ],
    command_roles={
        rf"\b{_SPARK}\.(launcher|deploy\.(master|worker))\.": Role.LAUNCHER,
        rf"\b{_SPARK}\.deploy\.history\.| -m pyspark\.\S*(daemon|worker)": Role.OTHER,
    },
    fixes={
        "serialize_less": "Work on whole arrays in `mapPartitions`, or move to DataFrames with"
        " built-in functions. For JVM objects, set `spark.serializer` to Kryo.",
        "collect_less": "Raise `spark.executor.memory`, or cache with `MEMORY_ONLY_SER`.",
        "larger_rounds": "Run fewer, larger jobs, and move work that follows `collect` into tasks.",
        "half_gradients": "Move fewer bytes: use 32-bit numbers, drop unused columns, combine"
        " before a shuffle or `collect`, and broadcast small tables.",
    },
)
