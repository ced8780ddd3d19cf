"""A remedy is a value: what to change, when that applies, and what it does to learning."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from string import Formatter
from typing import NamedTuple

from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.platforms.source_line import whole_call
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Effect

# Each piece of a remedy's code follows a comment that says where it goes.
AT_TOP = "# At the top of the file:"
BEFORE_LOOP = "# Before the training loop:"
IN_SHELL = "# In the shell that starts the job:"
IN_PLACE = "# In place of {place}:"

# What a template's name stands for, where the recording does not show the user's own.
_STAND_INS = {"model": "your model", "optimizer": "your optimizer", "trainer": "your Trainer"}

Values = Mapping[str, object]


def argument_of(call: str, owner: str = "") -> str:
    """It names the user's line, if the recording shows which one makes that owner of settings."""
    return f"# Set in the arguments of {call}(...){{made[{owner or call}]}}:"


class Owner(NamedTuple):
    """An object of the job's whose settings were read."""

    kind: str  # such as `DataLoader`
    settings: Values
    variable: str | None = None
    place: str | None = None  # the user's line that assigns the variable


@dataclass(frozen=True)
class Job:
    """What the recording shows of a job, as far as remedies depend on it."""

    # Every `module.function` that was seen, the native libraries, and the scheduler.
    functions: frozenset[str] = frozenset()
    # Of the code that gets the data: each module, with a function that it was seen to call.
    calls: frozenset[tuple[str, str]] = frozenset()
    # Where the time goes to one of the job's loaders, the others are left out.
    owners: tuple[Owner, ...] = ()
    # The text of each of the user's lines that was seen, by its place.
    lines: Mapping[str, str] = field(default_factory=dict)
    model: str | None = None  # the name by which the user's code calls its model
    accumulates: bool = False  # a step has several backward passes
    on_gpu: bool = False

    def values(self, owner: str, name: str) -> set[object]:
        """Of all owners of that kind. Empty if the setting was not read."""
        owners = (one for one in self.owners if one.kind == owner)
        return {one.settings[name] for one in owners if name in one.settings}

    def value(self, owner: str, name: str) -> object:
        """`None` if it was not read, or if those owners differ in it."""
        values = self.values(owner, name)
        return values.pop() if len(values) == 1 else None

    def the(self, kind: str) -> Owner | None:
        """The owner of that kind that a variable of the user's holds, if there is just one."""
        held = {(o.variable, o.place): o for o in self.owners if o.kind == kind and o.variable}
        return held.popitem()[1] if len(held) == 1 else None

    def find(self, pattern: str) -> tuple[str, re.Match[str]] | None:
        """The place of the user's line that matches, if just one does."""
        searches = ((place, re.search(pattern, text)) for place, text in self.lines.items())
        found = [(place, match) for place, match in searches if match]
        return found[0] if len(found) == 1 else None

    def runs(self, globs: str) -> bool:
        return _any_matches(globs, self.functions)


@functools.lru_cache(256)  # each remedy asks about each platform
def _any_matches(globs: str, functions: frozenset[str]) -> bool:
    return any(matches(globs, function) for function in functions)


class WhatIfRow(NamedTuple):
    """How a remedy's saving is listed among the what-ifs."""

    change: str
    factor: int | None
    label: str


@dataclass(frozen=True)
class Remedy:
    """One platform's form of a remedy. `does`, `code` and the what-if's label are templates.

    They may use `{place}`, the user's line; `{at}`, which is " at " and that place, or nothing;
    `{source}`, that line's text, if it is a call whose result nothing keeps; `{model}`,
    `{optimizer}` and `{trainer}`, the user's names for those; `{made[DataLoader]}`, which is " at "
    and the line that makes that owner, or nothing; what `fills` gives; and whatever else the
    finding gives, such as `{count}`. Code is given only if all that it uses is known.
    """

    id: str
    does: str
    effect: Effect
    learning: str = ""  # one sentence on how learning differs. `changes` always has one
    # Runs when pasted. Empty where the change has to be written for the job.
    code: str = ""
    # Patterns for functions of which the job must run one, for this form to be its own.
    only_with: str = ""
    # The evidence that it needs, beyond its finding. It rules out what the job does already.
    needs: Callable[[Job], object] = bool
    # The owner, name and value of a setting that it changes. A job that has that is not told it.
    sets: tuple[str, str, str] | None = None
    # More values for the templates, from the job and the text of the user's line.
    fills: Callable[[Job, str], Values] | None = None
    costs_money: bool = False
    mends_a_hang: bool = False  # a job that hangs learns nothing, so no effect is told
    what_if: WhatIfRow | None = None
    # Set where `mlprobe try` can apply it.
    trial: Trial | None = None

    def is_in_place(self, job: Job, values: Values) -> bool:
        if not self.sets:
            return False
        owner, name, value = self.sets
        return {str(had) for had in job.values(owner, name)} == {value.format_map(values)}

    def write(self, job: Job, values: Values) -> tuple[str, str | None]:
        """What it does, and its code, in this job's terms."""
        source = str(values["source"])
        stand_ins = {name: name for name in _STAND_INS}
        known = _names_in(job) | dict(values)
        if self.fills:
            known |= self.fills(job, source)
        does = self.does.format_map(stand_ins | known)
        if not whole_call(source):
            del known["source"]
        used = {name.partition("[")[0] for _, name, *_ in Formatter().parse(self.code) if name}
        missing = sorted(used - known.keys())
        if not self.code or any(name not in _STAND_INS for name in missing):
            return does, None
        notes = [f"# `{name}` stands for {_STAND_INS[name]}." for name in missing]
        return does, "\n".join([*notes, self.code.format_map(stand_ins | known)])


def _names_in(job: Job) -> dict[str, object]:
    """What the user's code calls things, and where it makes them."""
    made: defaultdict[str, str] = defaultdict(str)
    for kind in {owner.kind for owner in job.owners}:
        if (owner := job.the(kind)) and owner.place:
            made[kind] = f" at {owner.place}"
    names: dict[str, object] = {"made": made, "device": "cuda" if job.on_gpu else "cpu"}
    if job.model:
        names["model"] = job.model
    if optimizer := job.the("Optimizer"):
        names["optimizer"] = optimizer.variable
    if trains := job.find(r"([\w.]*[tT]rainer\w*)\.(train|fit)\("):
        names["trainer"] = trains[1][1]
    if trainer := job.the("LightningTrainer"):
        names["trainer"] = trainer.variable
    return names
