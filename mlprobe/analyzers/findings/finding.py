"""What a detector is given, and what it gives back."""

from dataclasses import dataclass, field

import pandas as pd

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Causes, totals
from mlprobe.analyzers.judge.critical_path import Path
from mlprobe.analyzers.judge.stragglers import Straggling
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.summary import LastStack
from mlprobe.analyzers.vocabulary import Activity

# Any healthy job has a little of everything: some loading, some pickling, some waiting on a link.
NOTICEABLE = 0.1
# A full machine queues, and a driver works between rounds, for about that long. So these need more.
PLAIN = 0.2


@dataclass(frozen=True)
class Finding:
    share: float  # of training time
    message: str
    fix: str  # unless the job's platform has one in its own terms
    node: str | None = None
    stacks: list[LastStack] = field(default_factory=list)


@dataclass(frozen=True)
class Evidence:
    run: Run
    attribution: Attribution
    causes: Causes
    path: Path
    straggling: Straggling | None
    lines: pd.DataFrame

    def hottest_line(self, activity: Activity) -> str:
        """A phrase that begins with a comma, or nothing."""
        for line in self.lines[self.lines.activity == activity].head(1).to_dict("records"):
            place = f"{line['file'].rpartition('/')[2]}:{line['line']}"
            return f", most of all at {line['function'] if place.startswith('jvm:') else place}"
        return ""

    def heaviest(self, **fields: object) -> Process | None:
        """The process that most of these causes are charged to."""
        seconds = totals(self.causes.where(lambda c: bool(c.process), **fields), "process")
        return max(seconds, key=seconds.__getitem__, default=None)
