"""The JVM, and the libraries that any program on it may use."""

from enum import Enum

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform, Rule
from mlprobe.analyzers.vocabulary import Effect


class Group(Enum):
    """A JVM's threads, by what they are for. The values are patterns for their names."""

    TASK = "Executor?task* stdout?writer*"
    GC = "GC?Thread* G1?* VM?Thread ParGC* ZWorker* ZDriver* Shenandoah*"
    TRANSPORT = "shuffle-client* shuffle-server* shuffle-chunk* rpc-client* rpc-server*"
    HOUSEKEEPING = (
        "C[12]?Compiler* JFR?* Sweeper* Attach?Listener VM?Periodic* spark-listener* SparkUI*"
    )
    APPLICATION = "*"


LIBRARY_CLASSES = (
    "java.* javax.* jdk.* sun.* scala.* io.netty.* py4j.* net.jpountz.* net.razorvine.*"
    " org.apache.* org.sparkproject.* org.json4s.* org.codehaus.* org.xerial.* com.twitter.*"
    " com.esotericsoftware.* com.fasterxml.* com.google.* com.github.luben.* breeze.* dev.ludovic.*"
    " com.ibm.icu.*"
)

PLATFORM = Platform(
    packages="jvm",
    frames=[
        rules.serializes(
            "java.io.Object*putStream* java.io.ObjectStreamClass* com.esotericsoftware.kryo.*"
            " com.google.protobuf.* net.razorvine.pickle.* org.apache.arrow.vector.ipc.*"
            " net.jpountz.* com.github.luben.zstd.* org.xerial.snappy.* com.ning.compress.*"
        ),
        # Deserializing an object loads its class, but only the first time.
        rules.computes(
            "java.lang.ClassLoader.loadClass java.lang.ClassLoader.defineClass*",
            period=Period.STARTUP,
        ),
        rules.reads(
            "org.apache.parquet.*Reader* org.apache.orc.*Reader* org.apache.hadoop.*RecordReader.*",
            kind=FrameKind.WORK,
        ),
        # Flight Recorder samples a thread that is blocked in these as if it were at work.
        Rule(
            "sun.nio.ch.EPoll*.*[wW]ait sun.nio.ch.Net.poll sun.nio.ch.*.accept*"
            " java.net.*.socket[RA]* sun.nio.ch.SocketDispatcher.read0 java.lang.Process*.waitFor*"
            " io.netty.channel.epoll.Native.epoll*Wait* java.io.FileInputStream.readBytes",
            kind=FrameKind.WAIT,
        ),
    ],
    transport_threads=Group.TRANSPORT.value,
    remedies=[
        Remedy("larger_heap", "Give the JVM more heap, with `-Xmx`.", Effect.NONE),
    ],
)
