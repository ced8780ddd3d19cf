"""Tells a collective's transfer from the wait for its last rank.

The rank that comes last waits for nobody, so the shortest of the ranks' times is the transfer, and
the rest of each other's is its wait. That takes only lengths, so the hosts' clocks need not agree.
They matter for telling which events are one collective, and a collective ends on all of its ranks
at about the same moment, which shows how far apart they are.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlprobe.analyzers.traces.intervals import Intervals, Times, covering
from mlprobe.analyzers.traces.reduce import Worker

# A send and its receive are not one event on all ranks, and a pipeline's waits are by design.
_BETWEEN_TWO = ("send", "recv", "peer_copy")
# How far two clocks may drift during a trace, and how near two ends are that count as one moment.
_DRIFT_S, _TOGETHER_S = 1e-3, 1e-4
Spans = dict[str, Times]  # by key, a row for each collective: start, end, row in the table, call
Pairs = tuple[Times, Times]


@dataclass(frozen=True)
class Waits:
    ahead_s: list[float]  # each worker's clock, of the first that it shares a collective with
    # A row for each collective of each worker, on the common clock. `wait_s` and `transfer_s` are
    # missing where no other rank's side is known. `lost_s` and `moving_s` are what no work hid of
    # each. `for_input_s` is the part of `lost_s` that the `late` worker spent fetching its batch.
    table: pd.DataFrame


def waits_of(workers: list[Worker]) -> Waits:
    tables = [worker.collectives.assign(worker=number) for number, worker in enumerate(workers)]
    table = pd.concat(tables, ignore_index=True)
    spans: list[Spans] = [{} for _ in workers]
    times = np.c_[table.start_s, table.end_s, table.index, table.call]
    of_all = table[~table.operation.isin(_BETWEEN_TWO)].sort_values("end_s")
    for _, alike in of_all.groupby(["worker", "key"]):
        spans[alike.worker.iloc[0]][alike.key.iloc[0]] = times[alike.index]

    ahead_s, first = [0.0] * len(workers), np.arange(len(table))
    known: Spans = {}
    owners: dict[str, int] = {}
    for number in _linked_order(spans):
        own = spans[number]
        if shared := [key for key in own if key in known]:
            other = owners[shared[0]]
            ahead_s[number] = _ahead_s(
                known, own, _steps_apart(workers[other], workers[number]) + ahead_s[other]
            )
        for key, rows in own.items():
            rows = _earlier(rows, ahead_s[number])
            owners.setdefault(key, number)
            if key in known:
                theirs, ours = _pairs(known[key], rows)
                first[ours[:, 2].astype(int)] = theirs[:, 2]
                rows = np.r_[known[key], rows[~np.isin(rows[:, 2], ours[:, 2])]]
            known[key] = rows[np.argsort(rows[:, 1])]

    lengths = table.end_s - table.start_s
    together = lengths.groupby(first)
    transfer_s = together.transform("min").where(together.transform("size") > 1)
    table = table.assign(
        collective=first,
        transfer_s=transfer_s,
        wait_s=lengths - transfer_s,
        late=table.worker.to_numpy()[together.idxmin().reindex(first).to_numpy(int)],
    )
    table = _with_losses(table, workers, ahead_s)
    shift_s = np.array(ahead_s)[table.worker.to_numpy(int)]
    return Waits(
        ahead_s, table.assign(start_s=table.start_s - shift_s, end_s=table.end_s - shift_s)
    )


def _earlier(rows: Times, by_s: float) -> Times:
    return rows - [by_s, by_s, 0, 0]


def _linked_order(spans: list[Spans]) -> list[int]:
    """Each worker comes after one that it shares a collective with, if there is any."""
    left, keys, order = list(range(len(spans))), set[str](), []
    while left:
        number = next((number for number in left if not keys.isdisjoint(spans[number])), left[0])
        left.remove(number)
        order.append(number)
        keys.update(spans[number])
    return order


def _steps_apart(first: Worker, second: Worker) -> float:
    """By their last steps, since ranks begin to trace at different moments."""
    ends = [w.steps.end_s.max() if len(w.steps) else w.traced.ends[-1] for w in (first, second)]
    return float(ends[1] - ends[0])


def _ahead_s(known: Spans, own: Spans, by_steps_s: float) -> float:
    """Of a few guesses, the one under which most collectives end together."""
    keys = [key for key in own if key in known]

    def apart_s(guess_s: float) -> Times:
        pairs = [_pairs(known[key], _earlier(own[key], guess_s)) for key in keys]
        return np.concatenate([ours[:, 1] - theirs[:, 1] for theirs, ours in pairs])

    def fit(guess_s: float) -> float:
        return float((1 / (1 + np.abs(apart_s(guess_s)) / _TOGETHER_S)).sum())

    guesses = [0.0, by_steps_s]
    for direction in (1, -1):  # the n-th of each, counted from the first and from the last
        ends = [zip(known[k][::direction, 1], own[k][::direction, 1], strict=False) for k in keys]
        guesses.append(float(np.median([ours - theirs for some in ends for theirs, ours in some])))
    near = [guess + float(np.median(off)) for guess in guesses if len(off := apart_s(guess))]
    return max(near, key=fit, default=0.0)


def _pairs(theirs: Times, ours: Times) -> Pairs:
    """The rows that are one collective. Events may be missing on either side."""

    def meet(one: Times, other: Times) -> np.ndarray:
        overlap_s = np.minimum(one[:, 1], other[:, 1]) - np.maximum(one[:, 0], other[:, 0])
        differ = np.abs(one[:, 3] - other[:, 3]) > 0  # never where either is unknown
        return (overlap_s >= -_DRIFT_S) & ~differ

    if len(theirs) == len(ours) and meet(theirs, ours).all():
        return theirs, ours
    nearest = _nearest(theirs[:, 1], ours[:, 1])
    mutual = _nearest(ours[:, 1], theirs[:, 1])[nearest] == np.arange(len(ours))
    # Where one side is missing, its neighbour may touch the other side, but does not end with it.
    found = theirs[nearest]
    shorter_s = np.minimum(found[:, 1] - found[:, 0], ours[:, 1] - ours[:, 0])
    together = np.abs(found[:, 1] - ours[:, 1]) <= shorter_s + _DRIFT_S
    paired = mutual & together & meet(found, ours)
    return theirs[nearest[paired]], ours[paired]


def _nearest(among: Times, moments: Times) -> np.ndarray:
    return np.searchsorted(among[:-1] + np.diff(among) / 2, moments)


def _with_losses(table: pd.DataFrame, workers: list[Worker], ahead_s: list[float]) -> pd.DataFrame:
    lost_s, for_input_s, moving_s = np.zeros((3, len(table)))
    for _, rows in table[table.wait_s.notna()].sort_values("start_s").groupby("worker"):
        number, starts = rows.worker.iloc[0], rows.start_s.to_numpy()
        split, arrived = workers[number].split, starts + rows.wait_s.to_numpy()
        lost_s[rows.index] = _once_within(split.exposed, starts, arrived)
        moving = split.exposed - covering(starts, arrived)
        moving_s[rows.index] = _once_within(moving, starts, rows.end_s.to_numpy())
        # The delay may have begun at any time since the ranks last met.
        met = np.r_[-np.inf, rows.end_s.to_numpy()[:-1]]
        for late in (n for n in rows.late.unique() if len(workers[n].split.fetching.starts)):
            its, shift_s = (rows.late == late).to_numpy(), ahead_s[late] - ahead_s[number]
            theirs_s = workers[late].split.fetching.within(
                met[its] + shift_s, arrived[its] + shift_s
            )
            extra_s = theirs_s - split.fetching.within(met[its], arrived[its])
            for_input_s[rows.index[its]] = extra_s.clip(0, lost_s[rows.index[its]])
    return table.assign(lost_s=lost_s, for_input_s=for_input_s, moving_s=moving_s)


def _once_within(time: Intervals, starts: Times, ends: Times) -> Times:
    """Collectives may be under way together, and a moment goes to the one that began first."""
    taken = np.r_[-np.inf, np.maximum.accumulate(ends)[:-1]]
    return time.within(np.clip(taken, starts, ends), ends)
