"""What each platform's frames, threads and roles mean, as data. The first match wins."""

import fnmatch
import functools
import re

from mlprobe.analyzers.platforms import libraries, mpi, mxnet, python, spark, tensorflow, torch
from mlprobe.analyzers.platforms.rules import Rule

_PLATFORMS = [
    torch.PLATFORM,
    tensorflow.PLATFORM,
    mxnet.PLATFORM,
    spark.PLATFORM,
    libraries.PLATFORM,
    mpi.PLATFORM,
    python.PLATFORM,
]
JVM_THREAD_GROUPS = (*spark.THREAD_GROUPS, "application")


@functools.cache
def _pattern(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs.split())) or "(?!)")


@functools.cache
def frame_rule(name: str) -> Rule | None:
    rules = (rule for platform in _PLATFORMS for rule in platform.frames)
    return next((rule for rule in rules if _pattern(rule.names).match(name)), None)


@functools.cache
def call_rule(name: str) -> Rule | None:
    rules = (rule for platform in _PLATFORMS for rule in platform.calls)
    return next((rule for rule in rules if _pattern(rule.names).match(name)), None)


def line_rules(text: str, calls: list[str]) -> list[Rule]:
    """The rules for what a source line calls. A method of an unknown object is `.method`."""
    receivers = (pair for platform in _PLATFORMS for pair in platform.receivers.items())
    owner = next((owner for pattern, owner in receivers if re.search(pattern, text)), "")
    return list(filter(None, (call_rule(owner * name.startswith(".") + name) for name in calls)))


def is_transport_thread(name: str) -> bool:
    return any(_pattern(platform.transport_threads).match(name) for platform in _PLATFORMS)


def is_helper_thread(name: str) -> bool:
    return any(_pattern(platform.helper_threads).match(name) for platform in _PLATFORMS)


def jvm_thread_group(name: str) -> str:
    groups = spark.THREAD_GROUPS.items()
    return next((group for group, names in groups if _pattern(names).match(name)), "application")


def declared_role(command: list[str], variables: dict[str, str]) -> str | None:
    line = " ".join(command)
    for platform in _PLATFORMS:
        for pattern, role in platform.command_roles.items():
            if re.search(pattern, line):
                return role
        for (name, value), role in platform.variable_roles.items():
            if variables.get(name) == value:
                return role
    return None
