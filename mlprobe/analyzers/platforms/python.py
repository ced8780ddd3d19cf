"""Python's standard library."""

from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

PLATFORM = Platform(
    frames=[
        Rule("importlib._bootstrap* zipimport.* site.*", phase="startup"),
        Rule("socket.create_connection socket.getaddrinfo", kind=Kind.WAIT, phase="startup"),
        Rule("socket.accept socketserver.serve_forever", kind=Kind.JOIN, phase="startup"),
        Rule(
            "pickle.* json.* copyreg.* base64.* xmlrpc.client.dump* xmlrpc.client.loads"
            " multiprocessing.reduction.dump* gzip.compress gzip.decompress bz2.compress"
            " lzma.compress *.__reduce__ *.__reduce_ex__ *.__getstate__ *.__setstate__",
            "serialization",
            Kind.CODEC,
        ),
        Rule(
            "gzip.read* bz2.read* lzma.read* zipfile.read* tarfile.* csv.__next__",
            "input",
            Kind.FILE,
        ),
        Rule("pathlib*.read_* codecs.decode", "input", Kind.FILE),
        Rule(
            "socket.* ssl.* http.client.* asyncio.streams.* asyncio.selector_events._read_ready*"
            " asyncio.selector_events._write* asyncio.selector_events.write",
            "parameter_exchange",
            Kind.EXCHANGE,
        ),
        Rule(
            "multiprocessing.pool.worker concurrent.futures.process._process_worker",
            tag="pool_worker",
        ),
        Rule("multiprocessing.resource_tracker.main multiprocessing.forkserver.main", role="other"),
        # A forked child keeps its parent's frames, which say nothing about the child.
        Rule("multiprocessing.process._bootstrap", "compute", Kind.WORK, phase="", role=""),
        Rule("multiprocessing.managers.serve_forever", role="server"),
        Rule("multiprocessing.pool.next", kind=Kind.QUEUE, tag="streams_results"),
        Rule(
            "multiprocessing.queues._feed multiprocessing.queues.put",
            kind=Kind.WAIT,
            tag="produces",
        ),
        Rule(
            "multiprocessing.connection._send*", "parameter_exchange", Kind.EXCHANGE, tag="produces"
        ),
        Rule(
            "multiprocessing.queues.get multiprocessing.connection._recv*"
            " multiprocessing.connection.poll queue.get",
            kind=Kind.QUEUE,
            tag="consumes",
        ),
        Rule(
            "threading.join threading._shutdown multiprocessing.process.join subprocess.wait"
            " subprocess.communicate multiprocessing.pool.get concurrent.futures._base.result"
            " concurrent.futures._base.wait concurrent.futures._base.as_completed",
            kind=Kind.JOIN,
        ),
        Rule(
            "threading.wait* threading.acquire queue.put selectors.select"
            " multiprocessing.synchronize.* multiprocessing.connection.wait",
            kind=Kind.WAIT,
        ),
    ],
    calls=[
        Rule(
            "pickle.* _pickle.* marshal.* zlib.*compress* *.dumps *.loads *.tobytes"
            " binascii.?2?_base64",
            "serialization",
            Kind.CODEC,
        ),
        Rule("*.accept *.connect", kind=Kind.JOIN, phase="startup"),
        Rule(
            "*.recv *.recv_into *.recvfrom *.recvmsg *.send *.sendall *.sendto *.sendmsg",
            "parameter_exchange",
            Kind.EXCHANGE,
        ),
        Rule("time.sleep signal.pause", kind=Kind.SLEEP),
        Rule("os.wait* os.system", kind=Kind.JOIN),
        Rule("select.* *.acquire *.poll *.wait", kind=Kind.WAIT),
        Rule("gc.collect", "gc", Kind.CODEC),
        Rule("*.read *.readinto *.readline *.readlines os.pread*", "input", Kind.FILE),
        Rule("*.write *.flush os.fsync os.fdatasync os.pwrite*", kind=Kind.FILE),
    ],
)
