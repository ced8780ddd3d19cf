"""Where more workers stop paying, and which part of the job is the cause."""

from typing import Any

import numpy as np

from mlprobe.predict.laws import Model, terms_at
from mlprobe.units import duration, percent, plural

# Twice the workers pay while they save this much of the time. The bill then grows by half at most.
_PAYS = 0.25
# A part that changes by less than this share stays as it was.
_SAME = 0.05
NAMES = {
    "start_up": "start-up and teardown",
    "other": "checkpoints and sleep",
    "serial": "serial work",
    "parallel": "parallel work",
    "tree": "tree-like overhead",
    "per_worker": "overhead per worker",
}
_FIXES = {
    "start_up": "Only a quicker start or a longer job changes that.",
    "compute": "The workers may share cores, or each repeat the same work.",
    "serialization": "Send arrays rather than objects, or send them less often.",
    "exchange": "Larger batches, compression or a faster link would move the limit.",
    "input": "A faster store, or a copy of the data on each node, would move the limit.",
    "other": "Save less often, or in the background.",
}
_UNRECORDED = "Record the runs to see what that is made of."


def limit_of(model: Model, fewest: int, most: int) -> dict[str, Any]:
    counts = np.unique(np.geomspace(fewest, most, 400).round().astype(int))
    wall_s = model.wall_s(counts)
    saving = 1 - model.wall_s(2 * counts) / wall_s
    guesses_s, doubled_s = (terms_at(n, 1) @ model.totals for n in (counts, 2 * counts))
    stopped = doubled_s > (1 - _PAYS) * guesses_s
    guessed = np.where(stopped.any(axis=0), counts[stopped.argmax(axis=0)], most + 1)
    low, high = (int(np.quantile(guessed, q, method="nearest")) for q in (0.05, 0.95))
    fastest = int(counts[wall_s.argmin()])
    slows = fastest < most and wall_s[-1] > wall_s.min() * 1.001
    limit = dict.fromkeys(("workers", "low", "high", "part"), None) | {
        "fastest_workers": fastest if slows else None,
        "headline": f"Scaling still pays at {plural(most, 'worker')}, as far as these runs show.",
        "reason": f"Twice the workers would save {percent(saving[-1])} of the time there.",
    }
    if saving.min() >= _PAYS:
        return limit
    index = int((saving < _PAYS).argmax())
    count = int(counts[index])
    # The cause is the part that falls furthest short of halving.
    parts_s = model.parts_s([count, 2 * count])
    part = max(parts_s, key=lambda name: parts_s[name][1] - parts_s[name][0] / 2)
    effect = "save only" if saving[index] >= 0 else "add"
    reason = (
        f"From {count:,} to {2 * count:,} workers would {effect} {percent(abs(saving[index]))} of"
        f" the time, because {NAMES.get(part, part)} {_trend(*parts_s[part])}."
    )
    if slows:
        near_s = model.parts_s([fastest, 2 * fastest])
        growing = max(near_s, key=lambda name: near_s[name][1] - near_s[name][0])
        reason += (
            f" Past {plural(fastest, 'worker')} the job gets slower, as"
            f" {NAMES.get(growing, growing)} grows."
        )
    return limit | {
        "workers": count,
        "low": min(low, count),
        "high": max(high, count) if high <= most else None,
        "part": part,
        "headline": f"Scaling stops paying at about {plural(count, 'worker')}."
        if index
        else f"Scaling does not pay past {plural(count, 'worker')}, the fewest that were run.",
        "reason": f"{reason} {_FIXES.get(part, _UNRECORDED)}",
    }


def _trend(before_s: float, after_s: float) -> str:
    if abs(after_s - before_s) <= _SAME * before_s:
        return f"would still take {duration(after_s)}"
    verb = "grow" if after_s > before_s else "shrink only"
    return f"would {verb} from {duration(before_s)} to {duration(after_s)}"
