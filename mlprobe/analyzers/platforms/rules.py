"""The shape of what we know about a platform."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.vocabulary import Activity, Role, Section, Unit


class FrameKind(Enum):
    """How code behaves towards the kernel. It decides which stacks get the blocked time."""

    WORK = auto()  # runs, and seldom blocks
    CODEC = auto()  # runs, and never blocks
    CODEC_AND_EXCHANGE = auto()  # one line that does both
    MAY_EXCHANGE = auto()  # computes, and may wait for peers in the same native call
    DELEGATES = auto()  # sleeps while native threads do its work
    EXCHANGE = auto()  # sends or receives
    COLLECTIVE = auto()  # an exchange that every rank takes part in
    CALL = auto()  # asks a web service, and waits for the answer
    QUEUE = auto()  # takes from a queue or a pipe
    WAIT = auto()  # a lock, a condition or an event loop
    JOIN = auto()  # waits for other threads or processes to finish
    SLEEP = auto()
    FILE = auto()
    UNSEEN = auto()  # there was no stack


WORKING = {FrameKind.WORK, FrameKind.CODEC, FrameKind.MAY_EXCHANGE, FrameKind.DELEGATES}
EXCHANGING = {
    FrameKind.EXCHANGE,
    FrameKind.CALL,
    FrameKind.COLLECTIVE,
    FrameKind.CODEC_AND_EXCHANGE,
}
WAITING = {FrameKind.QUEUE, FrameKind.WAIT, FrameKind.JOIN, FrameKind.SLEEP}


class Period(Enum):
    """When in a job's life some code runs."""

    ANY = auto()
    STARTUP = auto()
    STEP = auto()  # only training runs it


class Tag(Enum):
    """What else a frame gives away, mostly about the role of its process."""

    POOL_WORKER = auto()  # it is handed tasks
    STREAMS_RESULTS = auto()  # it takes a pool's results one by one
    PRODUCES = auto()  # it writes to a queue or a pipe
    WORKER_OR_SERVER = auto()
    SPARK_DRIVER = auto()
    MODEL_FILE = auto()  # it saves or loads, which is serialization if the file is a buffer
    DEBUGGING = auto()
    GATHERS_PARAMETERS = auto()
    DISPATCHES = auto()  # one small operation, where a compiled step would do them all
    SENDS_BUFFERS = auto()
    COMPRESSES_GRADIENTS = auto()
    WITHOUT_GRADIENTS = auto()
    SIMULATES = auto()  # it steps an environment, for reinforcement learning
    ONE_BY_ONE = auto()  # it runs jobs in turn that it could run side by side
    JAVA_SERIALIZES = auto()
    SCANS = auto()  # it reads files and parses their rows, for a query
    SPILLS = auto()  # it writes or reads what did not fit in memory
    EXCHANGES_IN_STEP = auto()  # one native call computes a step, and sums it over the ranks
    TURNS_OVER = auto()  # it starts a process, or waits for one to end
    CONNECTS = auto()  # it opens a connection
    BUILDS_PIPELINE = auto()  # of data
    STARTS_PIPELINE = auto()
    CALLS_GRAPH = auto()  # it runs a step that was traced into one
    PLANS = auto()  # a query
    # Only a profiler trace shows these.
    WAITS_FOR_GPU = auto()
    COPIES_TO_GPU = auto()
    COPIES_FROM_GPU = auto()
    HOST_OPERATOR = auto()  # it computes on the CPU, and launches nothing
    FULL_PRECISION = auto()  # a matrix product or a collective, in 32 bits or more

    FORKED = auto()  # the frames above are its parent's, and say nothing of it


@dataclass(frozen=True)
class Rule:
    """What it means to be inside one of these functions. Fields left `None` say nothing.

    `names` holds glob patterns, separated by spaces, for `module.function` without the class.
    """

    names: str
    activity: Activity | None = None
    kind: FrameKind | None = None
    period: Period | None = None
    role: Role | None = None  # of the process
    tag: Tag | None = None


computes = partial(Rule, activity=Activity.COMPUTE, kind=FrameKind.WORK)
serializes = partial(Rule, activity=Activity.SERIALIZATION, kind=FrameKind.CODEC)
exchanges = partial(Rule, activity=Activity.PARAMETER_EXCHANGE, kind=FrameKind.EXCHANGE)
collective = partial(Rule, activity=Activity.PARAMETER_EXCHANGE, kind=FrameKind.COLLECTIVE)
shuffles = partial(Rule, activity=Activity.SHUFFLE, kind=FrameKind.WORK)
reads = partial(Rule, activity=Activity.INPUT, kind=FrameKind.FILE)
saves = partial(Rule, activity=Activity.CHECKPOINT, kind=FrameKind.FILE)
starts = partial(Rule, period=Period.STARTUP)
steps = partial(Rule, period=Period.STEP)


@dataclass(frozen=True)
class Platform:
    # Its packages, modules and native libraries. They are never taken for the user's code.
    packages: str = ""
    frames: list[Rule] = field(default_factory=list)
    # The frames, and the calls on a line, that mark each part of the training loop.
    sections: dict[Section, str] = field(default_factory=dict)
    # The functions whose own loop makes one step in each turn, by what such a step is.
    step_loops: dict[Unit, str] = field(default_factory=dict)
    # Loops over micro-batches that hold the optimizer too, as `module.function:their,variables`.
    micro_batch_loops: str = ""
    # Functions written in C, which show only as a call on the innermost line.
    calls: list[Rule] = field(default_factory=list)
    # Whose a method is, where its object is of unknown origin, by a pattern for the source line.
    receivers: dict[str, str] = field(default_factory=dict)
    # Patterns for thread names, which the kernel cuts to 15 characters.
    transport_threads: str = ""
    # Threads that only ever run to do the training thread's work, and so never spin.
    helper_threads: str = ""
    # Roles by launcher variable and value, and by a pattern for the command line.
    variable_roles: dict[tuple[str, str], Role] = field(default_factory=dict)
    command_roles: dict[str, Role] = field(default_factory=dict)
    # Its own forms of the remedies that findings ask for by id.
    remedies: list[Remedy] = field(default_factory=list)
