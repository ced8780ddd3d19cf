"""What a detector is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mlprobe.analyzers.critical_path import Path
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.run import Run
from mlprobe.analyzers.stragglers import Straggling


@dataclass
class Finding:
    share: float  # of training time
    message: str
    fix: str
    node: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Evidence:
    run: Run
    path: Path
    straggling: Straggling | None
    lines: pd.DataFrame

    def hottest_line(self, activity: str) -> str:
        """A phrase that begins with a comma, or nothing."""
        lines = self.lines[self.lines.activity == activity]
        if lines.empty:
            return ""
        line = lines.iloc[0]
        place = (
            line.function
            if line.file.startswith("jvm:")
            else f"{line.file.rpartition('/')[2]}:{line.line}"
        )
        return f", most of all at {place}"

    def heaviest(self, **wanted: object) -> Process | None:
        """The process that most of these causes are charged to."""
        seconds: dict[Process, float] = {}
        for cause, time_s in self.run.causes.where(**wanted).items():
            if cause.process:
                seconds[cause.process] = seconds.get(cause.process, 0) + time_s
        return max(seconds, key=seconds.__getitem__, default=None)

    def rate(self, process: Process, series: str) -> float:
        """The series' mean for each second of training."""
        return float(process.series[series][self.run.window.bins].sum() / self.run.training_s)

    def crossing_flows(self) -> pd.DataFrame:
        """The flows between nodes, the busiest first."""
        flows = self.run.flows[~self.run.flows.loopback.astype(bool) & self.run.flows.user.notna()]
        return flows.loc[
            (flows.sent_bytes + flows.received_bytes).sort_values(ascending=False).index
        ]
