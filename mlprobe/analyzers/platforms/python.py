"""Python's standard library."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Activity, Role, Section

PLATFORM = Platform(
    frames=[
        rules.starts("importlib._bootstrap* zipimport.* site.*"),
        rules.starts(
            "socket.create_connection socket.getaddrinfo", kind=FrameKind.WAIT, tag=Tag.CONNECTS
        ),
        rules.exchanges("ssl.do_handshake", tag=Tag.CONNECTS),
        rules.starts("socket.accept socketserver.serve_forever", kind=FrameKind.JOIN),
        rules.serializes(
            "pickle.* json.* copyreg.* base64.* xmlrpc.client.dump* xmlrpc.client.loads"
            " multiprocessing.reduction.dump* gzip.compress gzip.decompress bz2.compress"
            " lzma.compress *.__reduce__ *.__reduce_ex__ *.__getstate__ *.__setstate__"
        ),
        rules.reads(
            "gzip.read* bz2.read* lzma.read* zipfile.read* tarfile.* csv.__next__ pathlib*.read_*"
            " codecs.decode"
        ),
        rules.exchanges("http.client.* urllib.request.urlopen smtplib.*", kind=FrameKind.CALL),
        Rule(
            "traceback.format_stack traceback.extract_stack inspect.stack bdb.*dispatch*",
            tag=Tag.DEBUGGING,
        ),
        rules.exchanges(
            "socket.* ssl.* asyncio.streams.* asyncio.selector_events._read_ready*"
            " asyncio.selector_events._write* asyncio.selector_events.write"
        ),
        Rule(
            "multiprocessing.pool.worker concurrent.futures.process._process_worker",
            tag=Tag.POOL_WORKER,
        ),
        Rule("multiprocessing.resource_tracker.main *.forkserver.main", role=Role.OTHER),
        Rule("multiprocessing.process._bootstrap", tag=Tag.FORKED),
        Rule("multiprocessing.managers.serve_forever", role=Role.SERVER),
        Rule("multiprocessing.pool.next", kind=FrameKind.QUEUE, tag=Tag.STREAMS_RESULTS),
        Rule(
            "multiprocessing.queues._feed multiprocessing.queues.put",
            kind=FrameKind.WAIT,
            tag=Tag.PRODUCES,
        ),
        rules.exchanges("multiprocessing.connection._send*", tag=Tag.PRODUCES),
        Rule(
            "multiprocessing.queues.get multiprocessing.connection._recv*"
            " multiprocessing.connection.poll queue.get",
            kind=FrameKind.QUEUE,
        ),
        Rule("multiprocessing.process.start", tag=Tag.TURNS_OVER),
        Rule("multiprocessing.process.join", kind=FrameKind.JOIN, tag=Tag.TURNS_OVER),
        Rule(
            "threading.join threading._shutdown subprocess.wait"
            " subprocess.communicate multiprocessing.pool.get concurrent.futures._base.result"
            " concurrent.futures._base.wait concurrent.futures._base.as_completed",
            kind=FrameKind.JOIN,
        ),
        Rule(
            "threading.wait* threading.acquire queue.put selectors.select"
            " multiprocessing.synchronize.* multiprocessing.connection.wait",
            kind=FrameKind.WAIT,
        ),
    ],
    calls=[
        rules.serializes(
            "pickle.* _pickle.* marshal.* zlib.*compress* *.dumps *.loads *.tobytes"
            " binascii.?2?_base64"
        ),
        rules.starts("*.accept *.connect", kind=FrameKind.JOIN),
        rules.exchanges(
            "*.recv *.recv_into *.recvfrom *.recvmsg *.send *.sendall *.sendto *.sendmsg"
        ),
        Rule("time.sleep signal.pause", kind=FrameKind.SLEEP),
        Rule("os.wait* os.system", kind=FrameKind.JOIN),
        Rule("select.* *.acquire *.poll *.wait", kind=FrameKind.WAIT),
        Rule("gc.collect", Activity.GC, FrameKind.CODEC),
        rules.reads("*.read *.readinto *.readline *.readlines os.pread*"),
        Rule("*.write *.flush os.fsync os.fdatasync os.pwrite*", kind=FrameKind.FILE),
    ],
    sections={Section.LOGGING: "logging.* builtins.print"},
)
