"""A remedy, a job to paste it into, and how to tell that it took hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from mlprobe.analyzers import platforms
from mlprobe.analyzers.findings.evidence import places
from mlprobe.analyzers.platforms.remedy import Job, Owner
from mlprobe.analyzers.reduce.stacks import Frame
from tests.remedies.paste import paste
from tests.remedies.running import JOBS


class Script(NamedTuple):
    """A file in `jobs/`, and what a recording of it shows."""

    file: str
    functions: str
    ranks: int = 1
    model: str | None = None
    # By kind of owner, the variable that holds it, if one does.
    variables: dict[str, str] = {}  # noqa: RUF012
    on_spark: bool = False


@dataclass(frozen=True)
class Case:
    remedy: str
    script: Script
    # Is given the job's `result` without the change, and with it.
    took_hold: Callable
    line: str = ""  # a part of the line that the finding names
    values: dict = field(default_factory=dict)  # what else the finding gives
    settings: dict = field(default_factory=dict)  # by kind of owner
    # Code that makes another job of the script, as the settings say. It is pasted like a remedy's.
    given: str = ""
    also_runs: str = ""

    def __str__(self):
        return f"{self.remedy}-{self.script.file.removesuffix('.py')}"

    @property
    def text(self):
        return (JOBS / self.script.file).read_text()

    @property
    def lines(self):
        numbered = enumerate(self.text.splitlines(), 1)
        return {n: text.strip() for n, text in numbered if not text.strip().startswith("#")}

    def number_of(self, part):
        return next(number for number, text in self.lines.items() if part in text)

    @property
    def job(self):
        file, owners = self.script.file, []
        for kind in {**self.script.variables, **self.settings}:
            variable = self.script.variables.get(kind)
            place = variable and f"{file}:{self.number_of(f'{variable} = ')}"
            owners.append(Owner(kind, self.settings.get(kind, {}), variable, place))
        return Job(
            frozenset(f"{self.script.functions} {self.also_runs}".split()),
            owners=tuple(owners),
            lines={f"{file}:{number}": text for number, text in self.lines.items()},
            model=self.script.model,
        )

    @property
    def form(self):
        return platforms.remedy_for(self.remedy, self.job)

    @property
    def printed(self):
        """The remedy's words and its code."""
        line = None
        if self.line:
            number = self.number_of(self.line)
            line = Frame("<module>", self.script.file, number, self.lines[number], "", "", True)
        return self.form.write(self.job, places(line) | self.values)

    def sources(self):
        """The job without the change, and with it."""
        _, code = self.printed
        assert code, "the remedy has no code for this job"
        return paste(self.text, self.given), paste(self.text, f"{self.given}\n{code}".lstrip())
