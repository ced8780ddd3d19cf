"""Wording that the terminal, the live view and the report share."""

from mlprobe.analyzers.summary import Summary, WhatIf
from mlprobe.units import duration, percent, plural

_NO_GAIN = "no gain"


def extent(summary: Summary) -> list[str]:
    """How large the run was, how long it took and how it ended, as far as each is known."""
    if summary.packets and summary.is_capture:
        return [plural(summary.packets.count, "packet"), *started(summary)]
    workers, nodes = summary.worker_count, len({process.node for process in summary.processes})
    parts = [f"{plural(workers, 'worker')} on {plural(nodes, 'node')}"] if nodes and workers else []
    trained_s, wall_s = summary.training_s, summary.wall_s
    if trained_s:
        whole = "" if wall_s is None else f" of {duration(wall_s)}"
        parts.append(f"trained {duration(trained_s)}{whole}")
    elif wall_s is not None:
        parts.append(f"ran {duration(wall_s)}")
    if summary.exit_code:
        parts.append(f"exit {summary.exit_code}")
    return parts


def started(summary: Summary) -> list[str]:
    moment = summary.started_at
    return [f"started {moment[:19].replace('T', ' ')} UTC"] if moment else []


def saving(saved_share: float) -> str:
    amount = percent(abs(saved_share))
    if amount == percent(0):
        return _NO_GAIN
    return f"saves {amount}" if saved_share > 0 else f"costs {amount}"


def predictions(summary: Summary) -> list[WhatIf]:
    """The what-ifs that would make a difference, the greatest saving first."""
    given = [row for row in summary.what_if if saving(row.saved_share or 0) != _NO_GAIN]
    return sorted(given, key=lambda row: -(row.saved_share or 0))


def useless_changes(summary: Summary) -> list[str]:
    given = [row for row in summary.what_if if row.saved_share is not None]
    return [row.label for row in given if saving(row.saved_share or 0) == _NO_GAIN]


def cautions(summary: Summary, notes: list[str]) -> list[str]:
    if summary.complete or summary.is_capture:  # a capture's notes name the file
        return notes
    return [*notes, "A recording was cut short, or is still growing."]


def place(file: str, line: int) -> str:
    return f"{file.rpartition('/')[2]}:{line}"
