"""Everything that a study's page shows, worked out from its journal."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from statistics import fmean, geometric_mean
from typing import Any

from mlprobe.study import claims, spread
from mlprobe.study.cells import BATCH, PLATFORMS, TARGET_ACCURACY, TASKS, Cell
from mlprobe.study.crossover import crossover, in_words, link_name
from mlprobe.study.journal import Figures, Journal, Run
from mlprobe.study.results import Results, bottleneck, speed, throughputs
from mlprobe.units import plural


def overview(journal: Journal) -> dict[str, Any]:
    results = Results(journal)
    judged = claims.judge(results)
    runs = sorted(journal.runs, key=lambda run: (_order(run.cell), run.repeat))
    by_cell = {cell: list(own) for cell, own in groupby(runs, lambda run: run.cell)}
    figures = [run.figures for run in runs if run.figures]
    return {
        "headline": _headline(judged, results),
        "commands": journal.commands,
        "machine": journal.machine,
        "software": journal.software,
        "states": Counter(map(_state, runs)),
        "shared_cores": max((run.shared_cores or 0 for run in figures), default=0),
        "judged_at": _setting(results.link, results.workers),
        "batch": BATCH,
        "target_accuracy": TARGET_ACCURACY,
        "assumed_spread": spread.ASSUMED_RATIO_SPREAD,
        "claims": judged,
        "sweeps": _sweeps(results, list(by_cell)),
        "groups": [
            {
                "title": TASKS[like.task].title,
                "setting": _setting(like.bits_per_s, like.workers),
                "rows": [_row(cell, by_cell[cell], results) for cell in cells],
            }
            for like, cells in groupby(by_cell, lambda cell: replace(cell, platform=""))
        ],
    }


def _order(cell: Cell) -> tuple[float, ...]:
    platform, task = list(PLATFORMS).index(cell.platform), list(TASKS).index(cell.task)
    return task, cell.workers, -speed(cell.bits_per_s), platform


def _setting(link: int | None, workers: int) -> str:
    return plural(workers, "worker") + (f" at {link_name(link)}" if link else "")


def _state(run: Run) -> str:
    if run.figures:
        return "disturbed" if run.figures.disturbed else "done"
    return "failed" if run.error else "not run"


def _headline(judged: list[claims.Claim], results: Results) -> str:
    counts = Counter(claim.outcome for claim in judged)
    if counts[claims.UNTOLD] == len(judged):
        return f"{plural(len(results.cells), 'cell')} measured, too few to settle any claim."
    outcomes = (claims.HELD, claims.FAILED, claims.UNTOLD)
    *first, last = (f"{counts[outcome]} {outcome}" for outcome in outcomes if counts[outcome])
    return f"Of {len(judged)} claims, {', '.join(first)}{' and ' * bool(first)}{last}."


def _row(cell: Cell, runs: list[Run], results: Results) -> dict[str, Any]:
    sound = results.cells.get(cell)
    return {
        "platform": cell.platform,
        "title": PLATFORMS[cell.platform].title,
        "mean": _mean(sound) if sound else None,
        "runs": [
            {
                "name": run.name,
                "repeat": run.repeat,
                "state": _state(run),
                "command": run.command,
                "error": run.error,
                "figures": run.figures,
            }
            for run in runs
        ],
    }


def _mean(runs: list[Figures]) -> dict[str, Any]:
    def shares(axis: str) -> dict[str, float]:
        each = [getattr(run.summary, axis) for run in runs]
        return {key: fmean(one.get(key, 0) for one in each) for key in each[0]}

    plain = ("accuracy", "cores", "cpu_s_per_sample", "bytes_per_sample", "wire_bytes_per_s")
    reached = [run.to_accuracy_s for run in runs if run.to_accuracy_s is not None]
    return {name: fmean(getattr(run, name) for run in runs) for name in plain} | {
        "runs": len(runs),
        "samples_per_s": geometric_mean(throughputs(runs)),
        "slowest": min(throughputs(runs)),
        "fastest": max(throughputs(runs)),
        # A mean of only the runs that got there would flatter the platform.
        "to_accuracy_s": fmean(reached) if len(reached) == len(runs) else None,
        "bottleneck": bottleneck(runs),
        "activities": shares("activities"),
        "resources": shares("resources"),
    }


def _sweeps(results: Results, cells: list[Cell]) -> list[dict[str, Any]]:
    """Each task and size that some platform ran on more than one link."""
    sweeps = []
    for task, workers in dict.fromkeys((cell.task, cell.workers) for cell in cells):
        tried = {platform: results.by_link(platform, task, workers) for platform in PLATFORMS}
        if tried := {platform: links for platform, links in tried.items() if len(links) > 1}:
            links = sorted({link for own in tried.values() for link in own}, key=speed)
            sweeps.append(
                {
                    "title": f"{TASKS[task].title}, {plural(workers, 'worker')}",
                    "links": [{"bits_per_s": link, "name": link_name(link)} for link in links],
                    "lines": [_line(platform, own, links) for platform, own in tried.items()],
                }
            )
    return sweeps


def _line(
    platform: str, own: dict[int | None, list[Figures]], links: list[int | None]
) -> dict[str, Any]:
    found = crossover(own)
    figure, interval = in_words(found) if found else ("cannot be told", "")
    means = {link: _mean(runs) for link, runs in own.items()}
    between = found and 0 < found.value < speed(None)
    return {
        "platform": platform,
        "title": PLATFORMS[platform].title,
        "crossover": {
            "figure": figure,
            "interval": interval,
            "assumed": found and not found.measured,
        },
        "turn": [found.value, next(iter(means.values()))["samples_per_s"] / 2]
        if found and between
        else None,
        "points": [
            {key: means[link][key] for key in ("samples_per_s", "bottleneck")}
            if link in means
            else None
            for link in links
        ],
    }
