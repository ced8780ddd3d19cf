"""Ranks configurations against a deadline or a budget, and picks the one to try next."""

import math
from collections import defaultdict
from statistics import geometric_mean
from typing import Any

import numpy as np

from mlprobe.errors import MlprobeError
from mlprobe.importers.sheets import Machine, Timing
from mlprobe.predict.gaussian_process import Clusters, Posterior, believe
from mlprobe.predict.goal import Goal
from mlprobe.predict.laws import Array
from mlprobe.units import duration, money, percent

MOST_CONFIGURATIONS = 10_000
_USUAL_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
# A run is worth suggesting while it is expected to improve on the best by this share.
_WORTH_TRYING = 0.005
# While no run has met the limits, one that meets them at all counts as this large an improvement.
_FIRST_SUCCESS = 0.5
_HOPELESS = 0.05


def offered_counts(timings: list[Timing], machines: list[Machine]) -> list[int]:
    """The usual sizes, and those that were run."""
    by_name = {machine.name: machine for machine in machines}
    tried = {math.ceil(t.machines_of(by_name[t.machine or ""])) for t in timings}
    return sorted({*(count for count in _USUAL_COUNTS if count <= 4 * max([4, *tried])), *tried})


def rank(
    timings: list[Timing], machines: list[Machine], counts: list[int], goal: Goal
) -> dict[str, Any]:
    """Every timing must name one of the machines."""
    by_name = {machine.name: machine for machine in machines}
    times_s = defaultdict(list)
    for timing in timings:
        machine = by_name[timing.machine or ""]
        times_s[machine, timing.machines_of(machine), timing.fraction].append(timing.wall_s)
    tried = {key: geometric_mean(times) for key, times in times_s.items()}
    options = [(machine, count, 1.0) for machine in machines for count in counts]
    if len(options) > MOST_CONFIGURATIONS:
        raise MlprobeError(
            f"{len(machines):,} machine types in {len(counts):,} sizes are too many to rank: the"
            f" limit is {MOST_CONFIGURATIONS:,} configurations."
        )
    posterior = believe(_clusters(list(tried)), np.array(list(tried.values())), _clusters(options))
    price_per_s = np.array([machine.hourly_price * count / 3600 for machine, count, _ in options])
    allowed_s = np.minimum(goal.deadline_s or math.inf, (goal.budget or math.inf) / price_per_s)
    # What the goal minimises is the time multiplied by this.
    worth = np.ones(len(options)) if goal.wants_speed else price_per_s

    measured_s = np.array([tried.get(option, math.nan) for option in options])
    measured = ~np.isnan(measured_s)
    wall_s = np.where(measured, measured_s, posterior.quantile_s(0.5))
    low_s, high_s = (
        np.fmin(posterior.quantile_s(0.05), wall_s),
        np.fmax(posterior.quantile_s(0.95), wall_s),
    )
    chance = posterior.chance_below(np.log(allowed_s))
    rows = [
        {
            "machine": machine.name,
            "workers": count,
            "wall_s": float(wall_s[i]),
            "low_s": float(low_s[i]),
            "high_s": float(high_s[i]),
            "cost": float(wall_s[i] * price_per_s[i]),
            "meets": bool(wall_s[i] <= allowed_s[i]),
            "chance": round(float(chance[i]), 3),
            "measured": bool(measured[i]),
        }
        for i, (machine, count, _) in enumerate(options)
    ]
    # Those that miss the limits come last, the nearest miss first.
    missed_by = np.maximum(wall_s / allowed_s, 1)
    ranking = [rows[i] for i in np.lexsort((wall_s * worth, missed_by))]
    chosen = _next_to_try(posterior, measured_s, allowed_s, worth, chance)
    return {
        "headline": _headline(ranking[0], goal),
        **goal._asdict(),
        "ranking": ranking,
        "next": None if chosen is None else rows[chosen],
        "advice": _advice(None if chosen is None else rows[chosen], ranking[0], goal),
    }


def first_to_try(machines: list[Machine], counts: list[int], goal: Goal) -> dict[str, Any]:
    """With no run to go by, a middling configuration says most about the others."""
    options = [(machine, count, 1.0) for machine in machines for count in counts]
    logs = _clusters(options).logs
    alone = logs[:, 0] == 0  # one machine shows nothing of the exchange
    distance = np.linalg.norm(logs - logs.mean(axis=0), axis=1)
    machine, count, _ = options[np.lexsort((distance, alone))[0]]
    first = {"machine": machine.name, "workers": count}
    return {
        "headline": "Nothing can be ranked until the job has been timed once.",
        **goal._asdict(),
        "ranking": [],
        "next": first,
        "advice": f"Try {name_of(first)} first. Put its machine, workers, fraction and seconds in"
        " a CSV file, and give that too.",
    }


def name_of(configuration: dict[str, Any]) -> str:
    return f"{configuration['workers']} × {configuration['machine']}"


def _clusters(options: list[Any]) -> Clusters:
    rows = [(count, machine.cores, machine.link, fraction) for machine, count, fraction in options]
    return Clusters(*np.array(rows, float).T)


def _next_to_try(
    posterior: Posterior, measured_s: Array, allowed_s: Array, worth: Array, chance: Array
) -> int | None:
    """CherryPick's rule: the greatest expected improvement that also keeps to the limits."""
    untried = np.isnan(measured_s)
    if (met := measured_s <= allowed_s).any():
        best, least = (measured_s * worth)[met].min(), _WORTH_TRYING
    else:
        likely = untried & (chance >= chance[untried].max(initial=0) / 2)
        if not likely.any() or chance[likely].max() < _HOPELESS:
            return None
        scores = np.minimum(posterior.quantile_s(0.5), allowed_s) * worth
        best, least = scores[likely].min() * math.exp(_FIRST_SUCCESS), 0
    gains = np.where(untried, posterior.expected_gain(np.log(best / worth), np.log(allowed_s)), 0)
    return int(gains.argmax()) if gains.max() > least else None


def _headline(best: dict[str, Any], goal: Goal) -> str:
    figures = f"{duration(best['wall_s'])} and a cost of {money(best['cost'], goal.currency)}"
    figures = f"measured at {figures}" if best["measured"] else f"estimated at {figures}"
    if not best["meets"]:
        return (
            f"Nothing looks able to keep to {goal.limits}. Nearest is {name_of(best)}, {figures}."
        )
    within = f" within {goal.limits}" if goal.limits else ""
    return (
        f"{name_of(best)} looks {'fastest' if goal.wants_speed else 'cheapest'}{within}: {figures}."
    )


def _advice(chosen: dict[str, Any] | None, best: dict[str, Any], goal: Goal) -> str:
    if chosen is None and best["meets"]:
        return "No further run is likely to find a better one."
    if chosen is None:
        return "Loosen the limits, or offer more machines with --workers."
    chance = f" Its chance of keeping to {goal.limits} is {percent(chosen['chance'])}."
    return (
        f"Try {name_of(chosen)} next. It should take {duration(chosen['low_s'])} to"
        f" {duration(chosen['high_s'])}.{chance if goal.limits else ''}"
    )
