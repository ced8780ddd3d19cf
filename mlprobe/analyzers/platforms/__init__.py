"""What each platform's frames, threads and roles mean, as data. The first match wins."""

import functools
import re
from importlib import import_module

from mlprobe.analyzers.platforms import general
from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.platforms.remedy import Job, Remedy
from mlprobe.analyzers.platforms.rules import Period, Platform, Rule
from mlprobe.analyzers.vocabulary import Role, Section, Unit

# Each module has a `PLATFORM`. One whose rules or remedies overrule another's comes before it.
_MODULES = (
    "fsdp",
    "trainer",
    "huggingface",
    "lightning",
    "torch",
    "torch_tuning",
    "jax",
    "tf_data",
    "tensorflow",
    "mxnet",
    "boosting",
    "sklearn",
    "ray",
    "dask",
    "spark",
    "jvm",
    "libraries",
    "mpi",
    "schedulers",
    "python",
)
_PLATFORMS: list[Platform] = [import_module(f"{__name__}.{name}").PLATFORM for name in _MODULES]
PACKAGES = {package for platform in _PLATFORMS for package in platform.packages.split()}
# Those whose training can be told from their other code.
WITH_KNOWN_STEPS = {
    name.partition(".")[0]
    for platform in _PLATFORMS
    for rule in platform.frames
    if rule.period is Period.STEP
    for name in rule.names.split()
}


@functools.cache
def frame_rule(name: str) -> Rule | None:
    return next((rule for p in _PLATFORMS for rule in p.frames if matches(rule.names, name)), None)


@functools.cache
def _call_rule(name: str) -> Rule | None:
    return next((rule for p in _PLATFORMS for rule in p.calls if matches(rule.names, name)), None)


@functools.cache
def section_of(name: str) -> Section:
    marks = (pair for platform in _PLATFORMS for pair in platform.sections.items())
    return next((section for section, names in marks if matches(names, name)), Section.OTHER)


@functools.cache
def step_unit(name: str) -> Unit | None:
    loops = (pair for platform in _PLATFORMS for pair in platform.step_loops.items())
    return next((unit for unit, names in loops if matches(names, name)), None)


def is_micro_batch_loop(name: str) -> bool:
    return any(matches(platform.micro_batch_loops, name) for platform in _PLATFORMS)


def line_rules(text: str, calls: list[str]) -> list[Rule]:
    """The rules for what a source line calls. A method of an unknown object is `.method`."""
    receivers = (pair for platform in _PLATFORMS for pair in platform.receivers.items())
    owner = next((owner for pattern, owner in receivers if re.search(pattern, text)), "")
    names = (owner + name if name.startswith(".") else name for name in calls)
    return list(filter(None, map(_call_rule, names)))


@functools.cache
def is_transport_thread(name: str) -> bool:
    return any(matches(platform.transport_threads, name) for platform in _PLATFORMS)


@functools.cache
def is_helper_thread(name: str) -> bool:
    return any(matches(platform.helper_threads, name) for platform in _PLATFORMS)


def declared_role(command: list[str], variables: dict[str, str]) -> Role | None:
    line = " ".join(command)
    for platform in _PLATFORMS:
        for pattern, role in platform.command_roles.items():
            if re.search(pattern, line):
                return role
        for (name, value), role in platform.variable_roles.items():
            if variables.get(name) == value:
                return role
    return None


def all_remedies() -> list[tuple[str, Remedy]]:
    """Every form of every remedy, with the name of its platform."""
    forms = [
        (name, remedy)
        for name, platform in zip(_MODULES, _PLATFORMS, strict=True)
        for remedy in platform.remedies
    ]
    return forms + [("general", remedy) for remedy in general.REMEDIES]


def remedy_for(remedy_id: str, job: Job) -> Remedy | None:
    """In the form of the job's own platform. `None` if the job has no such form, or lacks what
    that form needs."""
    forms = [
        remedy
        for platform in _PLATFORMS
        if job.runs(" ".join(f"{package} {package}.*" for package in platform.packages.split()))
        for remedy in platform.remedies
    ]
    for remedy in (*forms, *general.REMEDIES):
        if remedy.id == remedy_id and (not remedy.only_with or job.runs(remedy.only_with)):
            return remedy if remedy.needs(job) else None
    return None
