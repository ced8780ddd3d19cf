"""The shape of what we know about a platform."""

from dataclasses import dataclass, field
from enum import Enum, auto


class Kind(Enum):
    """How code behaves towards the kernel. It decides which stacks get the blocked time."""

    WORK = auto()  # runs, and seldom blocks
    CODEC = auto()  # runs, and never blocks
    CODEC_AND_EXCHANGE = auto()  # one line that does both
    MAY_EXCHANGE = auto()  # computes, and may wait for peers in the same native call
    DELEGATES = auto()  # sleeps while native threads do its work
    EXCHANGE = auto()  # sends or receives
    COLLECTIVE = auto()  # an exchange that every rank takes part in
    QUEUE = auto()  # takes from a queue or a pipe
    WAIT = auto()  # a lock, a condition or an event loop
    JOIN = auto()  # waits for other threads or processes to finish
    SLEEP = auto()
    FILE = auto()
    UNSEEN = auto()  # there was no stack


@dataclass(frozen=True)
class Rule:
    """What it means to be inside one of these functions. Fields left `None` say nothing.

    `names` holds glob patterns, separated by spaces, for `module.function` without the class.
    """

    names: str
    activity: str | None = None
    kind: Kind | None = None
    phase: str | None = None  # "startup", or "step" for code that only training runs
    role: str | None = None  # of the process
    tag: str | None = None  # a hint for the analyzers, mostly for telling roles apart


@dataclass(frozen=True)
class Platform:
    frames: list[Rule] = field(default_factory=list)
    # Functions written in C, which show only as a call on the innermost line.
    calls: list[Rule] = field(default_factory=list)
    # Whose a method is, where its object is of unknown origin, by a pattern for the source line.
    receivers: dict[str, str] = field(default_factory=dict)
    # Patterns for thread names, which the kernel cuts to 15 characters.
    transport_threads: str = ""
    # Threads that only ever run to do the training thread's work, and so never spin.
    helper_threads: str = ""
    # Roles by launcher variable and value, and by a pattern for the command line.
    variable_roles: dict[tuple[str, str], str] = field(default_factory=dict)
    command_roles: dict[str, str] = field(default_factory=dict)
