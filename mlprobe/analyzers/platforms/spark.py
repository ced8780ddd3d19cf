"""Spark, in the JVM and in Python."""

import re

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.remedy import Job, Remedy, argument_of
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
# Estimators that take `inputCols`, and then fit all of those columns in one pass.
FITS_MANY_COLUMNS = ("StringIndexer.fit", "Imputer.fit", "QuantileDiscretizer.fit")
# Estimators that partition the data by a parameter of their own, with the remedy that sets it.
OWN_PARTITIONS = {
    "ALS.fit": "als_blocks",
    "ALS.run": "als_rdd_blocks",
    "Word2Vec.fit": "word2vec_partitions",
}
_DEFAULT_MEMORY_FRACTION = 0.6
_OTHER_START = "The factors start from other random values, as with another seed."
IN_SUBMIT = "# Add to the arguments of spark-submit:"
_REPARTITIONED = "Sums are taken in another order, and `sample` and `randomSplit` pick other rows."


def _lacks_kryo(job: Job) -> bool:
    serializers = job.values("Spark", "spark.serializer")
    is_set = any("Kryo" in str(name) for name in serializers)
    return not is_set and not job.runs(f"{_SPARK}.serializer.Kryo*")


def _has_lowered_memory(job: Job) -> bool:
    fractions = job.values("Spark", "spark.memory.fraction")
    return any(isinstance(one, float) and one < _DEFAULT_MEMORY_FRACTION for one in fractions)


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
            tag=Tag.SCANS,
        ),
        rules.saves(f"{_SPARK}.rdd.ReliableCheckpointRDD$.write*", kind=FrameKind.WORK),
        Rule(f"{_SPARK}.sql.catalyst.* {_SPARK}.sql.execution.QueryExecution*", tag=Tag.PLANS),
        Rule(
            f"{_SPARK}.util.collection.unsafe.sort.UnsafeSorterSpill*"
            f" {_SPARK}.util.collection.unsafe.sort.UnsafeExternalSorter.spill",
            tag=Tag.SPILLS,
        ),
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
            trial=Trial((Activity.SERIALIZATION,)),
            needs=_lacks_kryo,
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
            "Set `spark.sql.shuffle.partitions` to {count}. If the job's code sets it, change it"
            " there.",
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
            "partition_window",
            "Give the window of stage {stage} a `partitionBy`. Without one, Spark moves all rows to"
            " one task, however they were partitioned.",
            Effect.CHANGES,
            "The window then starts anew for each key. If it only numbers the rows,"
            " `monotonically_increasing_id` does that without a window.",
        ),
        Remedy(
            "built_in_functions",
            "Write the UDF of stage {stage} with `pyspark.sql.functions`, so that its rows stay in"
            " the JVM. If that cannot be done, give a `pandas_udf` whole columns.",
            Effect.ROUNDING,
        ),
        Remedy(
            "one_select",
            "Make all of the columns in one `withColumns` or `select`, in place of a call{at} for"
            " each. Every call has Spark analyse the whole plan again.",
            Effect.NONE,
        ),
        Remedy(
            "more_partitions",
            "Double the partitions of stage {stage}, until each fits in memory.",
            Effect.ROUNDING,
            _REPARTITIONED,
        ),
        Remedy(
            "default_memory_fraction",
            "The job has lowered `spark.memory.fraction`. Put it back to its default, if the"
            " job's own objects fit in the rest of the heap.",
            Effect.NONE,
            needs=_has_lowered_memory,
        ),
        Remedy(
            "als_blocks",
            "Give `ALS` {count} blocks of users and of items. Its own parameters set these"
            " partitions, and `coalesce` or `repartition` would not.",
            Effect.ROUNDING,
            _OTHER_START,
            code=f"{argument_of('ALS')}\nnumUserBlocks={{count}}, numItemBlocks={{count}}",
            trial=Trial(),
        ),
        Remedy(
            "als_rdd_blocks",
            "Pass {count} as the `blocks` of `ALS.train`.",
            Effect.ROUNDING,
            _OTHER_START,
        ),
        Remedy(
            "word2vec_partitions",
            "Set the `numPartitions` of `Word2Vec` to {count}.",
            Effect.CHANGES,
            "Each partition trains a copy of the vectors, and more copies give a less exact model.",
        ),
        Remedy(
            "one_fit",
            "Use one `{estimator}` for all the columns of a DataFrame, with `inputCols` and"
            " `outputCols`. `OneHotEncoder` takes these too.",
            Effect.ROUNDING,
        ),
        Remedy(
            "cache_input",
            "Read {input} once: select the columns that are used, call `cache()` on that DataFrame,"
            " and build every query from it. It needs room on the executors, and does not see later"
            " changes to the files.",
            Effect.ROUNDING,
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
