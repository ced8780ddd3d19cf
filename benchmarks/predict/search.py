"""The search for the cheapest cluster, against chance.

    python -m benchmarks.predict.search [--record FOLDER]

Every configuration of a grid is run once. A search sees only the runs that it asks for. Without
--record, the times are those kept in measured/.
"""

import argparse
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.predict.recording import MEASURED, LabRun, record_missing
from mlprobe.importers.sheets import Machine, Timing
from mlprobe.predict.goal import Goal
from mlprobe.predict.search import first_to_try, rank

TRAINER = "pmls --task mlp --rows 6000 --batch 500"
BATCHES = 720  # in all, shared among the workers
CORES, MBITS, WORKERS = (0.4, 0.2, 0.1), (100, 300, 1000), [4, 3, 2, 1]
# A machine's price for an hour: for being there, for each core, and for each Gbit/s.
PRICE_LISTS = {
    "by the core": (0.0, 1.0, 0.02),
    "dear links": (0.02, 1.0, 0.15),
    "dear machines": (0.2, 1.0, 0.05),
}
# Deadlines are set so that these shares of the configurations meet them.
MEETING_DEADLINE = (0.15, 0.3, 0.5, 0.75)
MOST_RUNS, NEAR, TARGET = 6, 1.05, 0.9
KEPT = MEASURED / "grid.csv"


def record(folder):
    runs = [
        LabRun(
            folder / f"{workers}x{cores}-{mbit}mbit",
            *(workers, cores, mbit, f"{TRAINER} --steps {BATCHES // workers}"),
        )
        for cores, mbit, workers in itertools.product(CORES, MBITS, WORKERS)
    ]
    record_missing(runs)
    rows = [(run.cores, run.mbit, run.workers, run.result["wall_s"]) for run in runs]
    pd.DataFrame(rows, columns=["cores", "mbit", "workers", "wall_s"]).to_csv(KEPT, index=False)


class Market:
    """The grid, with prices."""

    def __init__(self, grid, prices):
        self.machines, self.wall_s = {}, {}
        for cores, mbit, workers, wall_s in grid.itertuples(index=False):
            name = f"{cores}-{mbit}"
            self.machines[name] = Machine(name, cores, mbit, np.dot(prices, [1, cores, mbit / 1e3]))
            self.wall_s[name, workers] = wall_s

    def near_cheapest(self, deadline_s):
        costs = {
            (name, workers): wall_s * workers * self.machines[name].hourly_price
            for (name, workers), wall_s in self.wall_s.items()
            if wall_s <= deadline_s
        }
        return {option for option, cost in costs.items() if cost <= NEAR * min(costs.values())}

    def search(self, deadline_s, first=None):
        """The configurations that are run, until the advice is to stop or the runs are spent."""
        offer = list(self.machines.values()), WORKERS, Goal(deadline_s)
        first = first or _option(first_to_try(*offer)["next"])
        tried = [first]
        while len(tried) < MOST_RUNS:
            timings = [Timing(count, 1, self.wall_s[name, count], name) for name, count in tried]
            if not (chosen := rank(timings, *offer)["next"]):
                break
            tried.append(_option(chosen))
        return tried


def _option(row):
    return row["machine"], row["workers"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="run the grid in the lab")
    if folder := parser.parse_args().record:
        record(folder)
    grid = pd.read_csv(KEPT)
    rows = []
    for (name, prices), share in itertools.product(PRICE_LISTS.items(), MEETING_DEADLINE):
        market, deadline_s = Market(grid, prices), grid.wall_s.quantile(share)
        near = market.near_cheapest(deadline_s)
        searches = [market.search(deadline_s, first) for first in market.wall_s]
        all_missed = math.comb(len(grid) - len(near), MOST_RUNS) / math.comb(len(grid), MOST_RUNS)
        rows.append(
            {
                "prices": name,
                "deadline_s": deadline_s,
                "near": len(near),
                "runs": np.mean([len(tried) for tried in searches]),
                "any_start": np.mean([not near.isdisjoint(tried) for tried in searches]),
                "own_start": float(not near.isdisjoint(market.search(deadline_s))),
                "random": 1 - all_missed,
            }
        )
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.2f}".format))
    print(
        f"Within {NEAR - 1:.0%} of the cheapest of {len(grid)}, in at most {MOST_RUNS} runs:"
        f" {table.any_start.mean():.0%} of {len(table) * len(grid)} searches from every first run"
        f" ({table.runs.mean():.1f} runs on average), {table.own_start.sum():.0f} of {len(table)}"
        f" from the advised one, and {table.random.mean():.0%} at random."
    )
    sys.exit(bool(table.any_start.mean() < TARGET))


if __name__ == "__main__":
    main()
