"""The words of the ledger and the verdict. Their values are part of summary.json."""

from enum import StrEnum, auto


class Activity(StrEnum):
    """What the code was doing."""

    COMPUTE = auto()
    SERIALIZATION = auto()
    SHUFFLE = auto()
    PARAMETER_EXCHANGE = auto()
    INPUT = auto()
    CHECKPOINT = auto()
    GC = auto()
    IDLE = auto()
    UNKNOWN = auto()


class Resource(StrEnum):
    """What it needed in order to go on."""

    CPU = auto()
    CPU_QUEUE = auto()
    NETWORK = auto()
    PEER = auto()
    DISK = auto()
    GPU = auto()
    IDLE = auto()
    UNKNOWN = auto()


class Bottleneck(StrEnum):
    """Where the time ends up once each wait is followed to its end."""

    CPU = auto()
    NETWORK = auto()
    STRAGGLER = auto()
    INPUT = auto()
    DISK = auto()
    GPU = auto()
    IDLE = auto()
    UNKNOWN = auto()


class Section(StrEnum):
    """The part of the training loop. Where one runs another's code, the earlier prevails."""

    COMPILATION = auto()
    CHECKPOINT = auto()
    EVALUATION = auto()
    LOGGING = auto()
    BACKWARD = auto()
    DATA = auto()
    FORWARD = auto()
    OPTIMIZER = auto()
    OTHER = auto()


class TracePart(StrEnum):
    """What a profiler trace shows a moment to have gone on."""

    KERNELS = auto()
    OPERATORS = auto()  # on the CPU
    PYTHON = auto()  # between operators, without a GPU
    LAUNCHES = auto()  # Python between launches, with the GPU idle
    SYNC = auto()
    COPIES = auto()
    INPUT = auto()
    TRANSFER = auto()
    WAIT = auto()  # for a collective's last rank
    COLLECTIVES = auto()  # transfer or wait: the other ranks' side is not known
    SLEEP = auto()
    UNSEEN = auto()  # long stretches outside of any operator


class Unit(StrEnum):
    """What was counted as a step."""

    MARK = "marked step"
    UPDATE = "optimizer step"
    LOOP = "loop iteration"
    BACKWARD = "backward pass"
    ROUND = "boosting round"
    SPARK_JOB = "Spark job"


class Role(StrEnum):
    WORKER = auto()
    DRIVER = auto()
    SERVER = auto()
    LOADER = auto()
    LAUNCHER = auto()
    OTHER = auto()


class Effect(StrEnum):
    """What a remedy does to what the model learns."""

    NONE = auto()
    ROUNDING = auto()  # the same mathematics, in another precision or random order
    CHANGES = auto()


class Confidence(StrEnum):
    LOW = auto()
    MEDIUM = auto()
    HIGH = auto()


MODEL = (Section.FORWARD, Section.BACKWARD, Section.OPTIMIZER)
EXCHANGES = (Activity.PARAMETER_EXCHANGE, Activity.SHUFFLE)
ON_CPU = (Resource.CPU, Resource.CPU_QUEUE)
# Those that train, and those that they exchange with.
TEAM = (Role.WORKER, Role.SERVER, Role.DRIVER)


def place_of(file: str, line: int, function: str = "") -> str:
    """How a line of code is named to the user."""
    if function and file.startswith("jvm:"):
        return function
    if not file and function:  # a range that a profiler trace names
        return f"`{function}`"
    # cloudpickle sends a script's functions to workers with this in place of their file.
    if file == "<dynamic-code>":
        return f"line {line} (in {function})" if function else f"line {line}"
    return f"{file.rpartition('/')[2]}:{line}"
