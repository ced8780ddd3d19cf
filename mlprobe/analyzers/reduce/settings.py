"""The settings that were read from each process's objects, at their latest values."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from mlprobe.recording.reader import Recording

Value = bool | int | float | str | None


@dataclass(frozen=True, slots=True)
class Setting:
    owner: str  # a kind of object, such as `DataLoader` or `Optimizer`
    name: str
    value: Value  # `None` is Python's. A setting that could not be read is absent
    # The user's line that assigns the owner, and the variable that holds it.
    file: str | None = None
    line: int | None = None
    variable: str | None = None
    # Tells apart a process's owners of one kind, as its loaders for training and evaluation.
    instance: int = 0


def settings_of(recording: Recording) -> dict[int, tuple[Setting, ...]]:
    """By the serial number of each process that has any."""
    found: defaultdict[int, list[Setting]] = defaultdict(list)
    latest = recording["settings"].drop_duplicates(
        ["process", "object", "owner", "name"], keep="last"
    )
    for row in latest.to_dict("records"):
        setting = Setting(
            row["owner"],
            row["name"],
            json.loads(row["value"]),
            file=row["file"] or None,
            line=row["line"] or None,
            variable=row["variable"] or None,
            instance=row["object"],
        )
        found[row["process"]].append(setting)
    for process, rows in recording["page_faults"].groupby("process"):
        found[int(str(process))] += _usual_rates(rows)
    return {process: tuple(settings) for process, settings in found.items()}


def _usual_rates(totals: pd.DataFrame) -> Iterator[Setting]:
    """Medians over time, so that the faults of a short start-up do not count."""
    steps = totals.diff().iloc[1:]
    steps = steps[steps.t_us > 0]
    if len(steps):
        seconds = steps.t_us / 1e6
        yield Setting("process", "minor_faults_per_s", float((steps.minor / seconds).median()))
        yield Setting("process", "major_faults_per_s", float((steps.major / seconds).median()))
    shares = (steps.system_us / (steps.user_us + steps.system_us)).dropna()
    if len(shares):
        yield Setting("process", "system_cpu_share", float(shares.median()))
