"""A capture's timeline, in the shape of a run's: a lane for each of the busiest flows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Series

DIRECTIONS = ("sent", "received")
_MOST_LANES = 16


def flow_timeline(tables: dict[str, pd.DataFrame]) -> dict[str, Any] | None:
    """A lane holds percentages of its own `peak_bytes_per_s`."""
    traffic, flows = tables["traffic"], tables["flows"]
    if traffic.empty:
        return None
    step_s = round(float((traffic.end_s - traffic.start_s).max()), 6)
    index = (traffic.start_s / step_s).round().astype(int).clip(0)
    bins = max(int(flows.end_s.max() / step_s), index.max()) + 1

    def rates(chosen: pd.Series) -> Series:
        columns = (traffic[f"{direction}_bytes"][chosen] for direction in DIRECTIONS)
        return np.array([np.bincount(index[chosen], moved, bins) for moved in columns]) / step_s

    def lane(name: str, chosen: pd.Series) -> dict[str, Any]:
        own = rates(chosen)
        peak = own.sum(axis=0).max()
        percents = (100 * own / peak).round(3).tolist()
        return {"name": name, "peak_bytes_per_s": peak, "directions": percents}

    numbers = traffic.flow.unique()
    named = numbers if len(numbers) <= _MOST_LANES else numbers[: _MOST_LANES - 1]
    lanes = [lane(f"{flows.local[n]} → {flows.remote[n]}", traffic.flow == n) for n in named]
    if rest := len(numbers) - len(named):
        lanes.append(lane(f"{rest:,} smaller flows", ~traffic.flow.isin(named)))
    total = rates(traffic.flow >= 0).sum(axis=0).round().tolist()
    return {
        "step_s": step_s,
        "end_s": bins * step_s,
        "keys": {"directions": DIRECTIONS},
        "lanes": lanes,
        "usage": [{"node": None, "total_bytes_per_s": total}],
    }


def flow_rates(tables: dict[str, pd.DataFrame]) -> Iterator[tuple[str, float, int]]:
    """Each lane's name, with the times at which its bytes a second change, and to what."""
    chart = flow_timeline(tables) or {"lanes": []}
    for lane in chart["lanes"]:
        shares = np.append(np.sum(lane["directions"], axis=0) / 100, 0)
        rates = (shares * lane["peak_bytes_per_s"]).round()
        for index in np.flatnonzero(np.diff(rates, prepend=-1)):
            yield lane["name"], float(index * chart["step_s"]), int(rates[index])
