"""How one measure of time changed between two sets of runs, and which parts account for it."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.summary import Line, Summary
from mlprobe.analyzers.tables.code import MOST_LINES
from mlprobe.analyzers.vocabulary import Activity, Resource, Section
from mlprobe.compare.lines import same_lines
from mlprobe.compare.noise import Difference, difference

Figure = Callable[[Summary], float]
Part = dict[str, Any]
_MOST_SHOWN = 10


class Measure(NamedTuple):
    time_s: Figure
    digits: int
    within: Figure = lambda run: 1  # how many times it fits into the run's training


def change_of(measure: Measure, before: list[Summary], after: list[Summary]) -> dict[str, Any]:
    runs, (time_s, digits, within) = [*before, *after], measure
    # Training starts and ends on a bin's edge, which gives two independent rounding errors.
    # A trace has no bins.
    bins_s = (Grid(0, run.wall_s or 0).step_s / within(run) for run in runs if not run.is_trace)
    resolution_s = max(bins_s, default=0) / math.sqrt(6)

    def change_in(figure: Figure) -> Difference:
        return difference([*map(figure, before)], [*map(figure, after)], resolution_s)

    total, base_s = change_in(time_s), fmean(map(time_s, before))

    def part(share: Figure) -> Part:
        def figure(run: Summary) -> float:
            return share(run) * time_s(run)

        change = change_in(figure)
        # Without a measured spread, a small part is as uncertain as the whole that it came from.
        margin_s = change.margin if change.measured else max(change.margin, total.margin)
        return {
            "before_s": round(fmean(map(figure, before)), digits),
            "after_s": round(fmean(map(figure, after)), digits),
            "change_s": round(change.estimate, digits),
            "significant": abs(change.estimate) > margin_s,
        }

    def part_of(axis: str, key: str) -> Part:
        return part(lambda run: getattr(run, axis).get(key, 0))

    axes = {
        axis: {key: part_of(axis, key) for key in map(str, keys)}
        if all(getattr(run, axis) is not None for run in runs)
        else None
        for axis, keys in (("activities", Activity), ("resources", Resource), ("sections", Section))
    }
    lines = _lines(before, after, part) if all(run.lines for run in runs) else None
    moved = [line for line in lines or () if line["significant"]]
    line = _mover(dict(enumerate(moved)), total)
    return {
        "outcome": ("slower" if total.estimate > 0 else "faster")
        if total.significant
        else "no_change",
        "change": round(total.estimate / base_s, 4),
        "change_s": round(total.estimate, digits),
        "low": round(max((total.estimate - total.margin) / base_s, -1), 4),
        "high": round((total.estimate + total.margin) / base_s, 4),
        "noise": "measured" if total.measured else "assumed",
        "activity": _mover(axes["activities"], total),
        "resource": _mover(axes["resources"], total),
        "section": _mover(axes["sections"], total),
        "line": None if line is None else moved[line],
        **{
            side: {
                "times_s": [round(time_s(run), digits) for run in some],
                "mean_s": round(fmean(map(time_s, some)), digits),
            }
            for side, some in (("before", before), ("after", after))
        },
        **axes,
        "lines": lines,
    }


def _mover(parts: dict[Any, Part] | None, total: Difference) -> Any:
    """The part that moved furthest the way that the whole did."""
    if not (total.significant and parts):
        return None
    key = max(parts, key=lambda key: parts[key]["change_s"] / total.estimate)
    return key if parts[key]["change_s"] / total.estimate >= 0 else None


def _lines(
    before: list[Summary], after: list[Summary], part: Callable[[Figure], Part]
) -> list[Part]:
    known: dict[int, Line] = {}  # each as the latest run to have it had it
    shares: dict[int, dict[int, float]] = {}
    for run in (*before, *after):
        if id(run) not in shares:
            shares[id(run)] = {}
            same = same_lines(list(known.values()), run.lines)
            for index, line in enumerate(run.lines):
                number = same.get(index, len(known))
                known[number] = line
                shares[id(run)][number] = line.share

    def row(number: int, line: Line) -> Part:
        where = {"file": line.file, "line": line.line, "source": line.source or line.function}
        least = part(lambda run: shares[id(run)].get(number, 0))
        # A run that does not list the line may have spent as long on it as on its last listed one.
        most = part(lambda run: shares[id(run)].get(number, _unlisted_share(run)))
        agree = most["significant"] and most["change_s"] * least["change_s"] > 0
        return where | least | {"significant": least["significant"] and agree}

    rows = [row(number, line) for number, line in known.items()]
    return sorted(rows, key=lambda one: -abs(one["change_s"]))[:_MOST_SHOWN]


def _unlisted_share(run: Summary) -> float:
    return min(line.share for line in run.lines) if len(run.lines) >= MOST_LINES else 0
