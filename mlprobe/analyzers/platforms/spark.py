"""Spark, in the JVM and in Python, and the JVM libraries beneath it."""

from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

_SPARK = "org.apache.spark"

PLATFORM = Platform(
    frames=[
        # A task pulls its rows through a chain of iterators, so the shuffle writer at its end is on
        # the stack during all of its work. Whatever is pulled is task code again.
        Rule(
            f"{_SPARK}.rdd.RDD.iterator scala.collection.Iterator$$anon$*.*[nN]ext*"
            f" {_SPARK}.sql.catalyst.expressions.GeneratedClass*.processNext"
            f" {_SPARK}.InterruptibleIterator.*[nN]ext",
            "compute",
            Kind.WORK,
        ),
        Rule(
            f"{_SPARK}.shuffle.* {_SPARK}.storage.ShuffleBlockFetcherIterator*"
            f" {_SPARK}.MapOutputTracker*"
            f" {_SPARK}.network.shuffle.* {_SPARK}.storage.DiskBlockObjectWriter*"
            f" {_SPARK}.util.collection.ExternalSorter* {_SPARK}.sql.execution.UnsafeRowSerializer*"
            # Only a shuffle reads its stream as keys and values.
            f" {_SPARK}.serializer.DeserializationStream$$anon$2.getNext"
            " pyspark*.rdd.add_shuffle_key pyspark.shuffle._spill",
            "shuffle",
            Kind.WORK,
        ),
        Rule(
            f"{_SPARK}.broadcast.* {_SPARK}.api.python.PythonBroadcast*"
            f" {_SPARK}.scheduler.TaskResultGetter*"
            f" {_SPARK}.network.* {_SPARK}.rpc.netty.NettyRpcEnv.* pyspark*.broadcast.*",
            "parameter_exchange",
            Kind.WORK,
        ),
        Rule(
            f"java.io.Object*putStream* java.io.ObjectStreamClass* com.esotericsoftware.kryo.*"
            f" {_SPARK}.serializer.Java* {_SPARK}.serializer.Kryo* com.google.protobuf.*"
            " net.razorvine.pickle.* org.apache.arrow.vector.ipc.*"
            f" {_SPARK}.sql.execution.arrow.Arrow*Writer*"
            f" {_SPARK}.sql.execution.python.EvaluatePython*"
            f" {_SPARK}.api.python.PythonRDD$.write$* {_SPARK}.api.python.PythonRDD$.writeUTF"
            f" {_SPARK}.api.python.PythonWorkerUtils$.*"
            " net.jpountz.* com.github.luben.zstd.* org.xerial.snappy.* com.ning.compress.*"
            " pyspark*.serializers.dumps pyspark*.serializers.loads"
            " pyspark*.serializers.*arrow_to_pandas"
            " pyspark*.serializers._create_batch pyspark*.serializers._create_array"
            " pyspark.sql.types.toInternal pyspark.sql.types.fromInternal",
            "serialization",
            Kind.CODEC,
        ),
        # The socket between a task's thread and its Python worker carries serialized rows.
        Rule(
            "pyspark.serializers._*_with_length pyspark.serializers.read_*"
            " pyspark.serializers.write_*",
            "serialization",
            Kind.CODEC_AND_EXCHANGE,
        ),
        # This one also pulls the rows that it feeds to Python.
        Rule(
            f"{_SPARK}.api.python.BasePythonRunner$ReaderInputStream.*", "serialization", Kind.WORK
        ),
        Rule(
            f"org.apache.parquet.*Reader* org.apache.orc.*Reader* org.apache.hadoop.*RecordReader.*"
            f" {_SPARK}.sql.execution.datasources.FileScanRDD* {_SPARK}.rdd.*HadoopRDD$$anon*",
            "input",
            Kind.WORK,
        ),
        Rule(f"{_SPARK}.rdd.ReliableCheckpointRDD$.write*", "checkpoint", Kind.WORK),
        # Flight Recorder samples a thread that is blocked in these as if it were at work.
        Rule(
            "sun.nio.ch.EPoll*.*[wW]ait sun.nio.ch.Net.poll sun.nio.ch.*.accept*"
            " java.net.*.socket[RA]*"
            " sun.nio.ch.SocketDispatcher.read0 io.netty.channel.epoll.Native.epoll*Wait*"
            " java.io.FileInputStream.readBytes java.lang.Process*.waitFor*",
            kind=Kind.WAIT,
        ),
        Rule("py4j.*.send_command", kind=Kind.JOIN, tag="spark_driver"),
    ],
    transport_threads="shuffle-client* shuffle-server* shuffle-chunk* rpc-client* rpc-server*",
    command_roles={
        rf"\b{_SPARK}\.(launcher|deploy\.(master|worker))\.": "launcher",
        rf"\b{_SPARK}\.deploy\.history\.| -m pyspark\.\S*(daemon|worker)": "other",
    },
)

# The JVM's threads, by what they are for. The rest are the application's.
THREAD_GROUPS = {
    "task": "Executor?task?l* stdout?writer*",
    "gc": "GC?Thread* G1?* VM?Thread ParGC* ZWorker* ZDriver* Shenandoah*",
    "transport": PLATFORM.transport_threads,
    "housekeeping": "C[12]?Compiler* JFR?* Sweeper* Attach?Listener VM?Periodic*"
    " spark-listener* SparkUI*",
}
DRIVER_CLASS = f"{_SPARK}.deploy.SparkSubmit"
# Stages that shuffle only to add up gradients.
AGGREGATING_STAGES = r"tree(?:Aggregate|Reduce)"
