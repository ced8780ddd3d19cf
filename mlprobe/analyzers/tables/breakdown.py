"""Cuts of the ledger that the report shows as tables."""

from typing import Any, NamedTuple

import pandas as pd

from mlprobe.analyzers.summary import Sensor, Summary
from mlprobe.analyzers.vocabulary import Activity, Resource, Section

# Less would be printed as 0%.
_VISIBLE = 0.0051
# A breakdown says something of the job if this much lies outside its largest part.
_TELLING = 0.1


class Breakdown(NamedTuple):
    axis: str  # cause, activity, section or resource
    shares: dict[Any, float]  # those that are visible, the largest first


def breakdowns(summary: Summary) -> list[Breakdown]:
    """The workers' time in each way that it was divided. The bottleneck leads its causes."""
    if summary.is_capture or not summary.training_s:
        return []
    has_sections = summary.sections and summary.sections.get(Section.OTHER, 0) < 1 - _VISIBLE
    axes: dict[str, dict[Any, float]] = {
        "cause": summary.causes or {},
        "activity": summary.activities,
        "section": summary.sections_of_training if has_sections else {},
        "resource": summary.resources,
    }
    found = []
    for axis, shares in axes.items():
        leader = summary.verdict.bottleneck if axis == "cause" else None
        ranked = sorted(shares.items(), key=lambda pair: (pair[0] != leader, -pair[1]))
        if visible := {key: share for key, share in ranked if share >= _VISIBLE}:
            found.append(Breakdown(axis, visible))
    return found


def main_breakdown(summary: Summary) -> Breakdown | None:
    """The first that divides the time, since a bar of one colour says nothing."""
    for breakdown in breakdowns(summary):
        shares = breakdown.shares
        known = [share for key, share in shares.items() if key != "unknown"]
        parts = list(shares.values()) if breakdown.axis == "cause" else known
        if breakdown.axis != "resource" and sum(parts) - max(parts, default=0) >= _TELLING:
            return breakdown
    return None


def activity_by_resource(ledger: pd.DataFrame) -> pd.DataFrame:
    """Shares of training, with a row for each activity and a column for each resource in use."""
    if ledger.empty:
        return pd.DataFrame()
    grid = ledger.pivot_table("share", "activity", "resource", aggfunc="sum", fill_value=0)
    rows = [
        key for key in map(str, Activity) if key in grid.index and grid.loc[key].max() >= _VISIBLE
    ]
    columns = [key for key in map(str, Resource) if key in grid and grid[key].max() >= _VISIBLE]
    return grid.loc[rows, columns]


def serialization_within(ledger: pd.DataFrame) -> dict[Any, float]:
    """The shares of training spent serializing for the sake of each other activity."""
    rows = ledger[(ledger.activity == "serialization") & (ledger.enclosing != "")]
    shares = rows.groupby("enclosing").share.sum().sort_values(ascending=False)
    return shares[shares >= _VISIBLE].to_dict()


def hot_spots(tables: dict[str, pd.DataFrame], activity: str) -> pd.DataFrame:
    """The activity's lines, each with the library `call` under it that took longest."""
    place = ["role", "file", "line", "function"]
    lines, code = tables["lines"], tables["code"]
    lines = lines[lines.activity == activity]
    if lines.empty:
        return lines.assign(call="")
    calls = code[code.activity == activity].groupby([*place, "call"], as_index=False).seconds.sum()
    longest = calls.sort_values("seconds").drop_duplicates(place, keep="last")  # type: ignore[call-overload]
    return lines.merge(longest[[*place, "call"]], on=place, how="left").fillna({"call": ""})


def blind_spots(sensors: list[Sensor]) -> list[dict[str, Any]]:
    """The sensors that were not `ok`. Those that give the same reason are listed together."""
    alike: dict[tuple[str, str | None], list[Sensor]] = {}
    for sensor in sensors:
        if sensor.state != "ok":
            alike.setdefault((sensor.state, sensor.reason), []).append(sensor)
    return [
        {
            "name": ", ".join(dict.fromkeys(row.name for row in rows)),
            "state": state,
            "reason": reason,
            "nodes": list(dict.fromkeys(row.node for row in rows if row.node)),
        }
        for (state, reason), rows in alike.items()
    ]
