"""Spark, in the JVM and in Python."""

import re

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Activity, Effect, Role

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
IN_SUBMIT = "# Add to the arguments of spark-submit:"
_REPARTITIONED = "Sums are taken in another order, and `sample` and `randomSplit` pick other rows."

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
        rules.serializes(f"{_SPARK}.serializer.Java*Stream.*", tag=Tag.JAVA_SERIALIZES),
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
    remedies=[
        Remedy(
            "serialize_less",
            "Rows are pickled one by one between Python and the JVM. Work on whole arrays in"
            " `mapPartitions`, or use a DataFrame's built-in functions.",
            Effect.ROUNDING,
            only_with="pyspark.serializers.* pyspark.worker.*",
        ),
        Remedy(
            "kryo",
            "Set `spark.serializer` to Kryo, in place of Java's serialization.",
            Effect.NONE,
            code=f"{IN_SUBMIT}\n--conf spark.serializer=org.apache.spark.serializer.KryoSerializer",
            needs=lambda job: not job.runs(f"{_SPARK}.serializer.Kryo*"),
            trial=Trial((Activity.SERIALIZATION,)),
        ),
        Remedy(
            "larger_heap",
            "Raise `spark.executor.memory`, or `spark.driver.memory` in local mode.",
            Effect.NONE,
        ),
        Remedy(
            "move_driver_work",
            "Run fewer and larger jobs, and move the work that follows `collect`{at} into tasks.",
            Effect.ROUNDING,
        ),
        # `localCheckpoint()` loses its data when dynamic allocation removes an executor.
        Remedy(
            "cut_plan",
            "Cut the plan in each round with `checkpoint()`, after `setCheckpointDir` on a folder"
            " that all executors share. `cache()` does not shorten it.",
            Effect.NONE,
        ),
        Remedy(
            "send_less",
            "Move fewer bytes{at}: drop the columns that are not used, and combine rows before a"
            " shuffle or `collect`.",
            Effect.ROUNDING,
        ),
        Remedy(
            "fewer_shuffle_partitions",
            "Set `spark.sql.shuffle.partitions` to {count}.",
            Effect.ROUNDING,
            _REPARTITIONED,
            code=f"{IN_SUBMIT}\n--conf spark.sql.shuffle.partitions={{count}}",
            trial=Trial((Activity.SHUFFLE,), lambda cores, workers: [workers]),
        ),
        Remedy(
            "coalesce",
            "Call `coalesce({count})` on the data of stage {stage}.",
            Effect.ROUNDING,
            _REPARTITIONED,
        ),
        Remedy(
            "repartition",
            "Call `repartition({count})` before the costly part of stage {stage}.",
            Effect.ROUNDING,
            _REPARTITIONED,
        ),
        Remedy(
            "more_partitions",
            "Give stage {stage} twice as many partitions, so that each fits in memory.",
            Effect.ROUNDING,
            _REPARTITIONED,
        ),
        Remedy(
            "salt_key",
            "Spread the rows of the most common key over several tasks: add a random number to the"
            " key, combine within each, and then combine those results.",
            Effect.ROUNDING,
        ),
        Remedy(
            "cache",
            "Call `cache()` on the data once it is parsed, before the loop.",
            Effect.CHANGES,
            "Whatever is drawn without a seed before the cache is drawn only once. If nothing is,"
            " the result is the same.",
        ),
    ],
)
