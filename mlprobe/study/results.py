"""A journal's sound runs, by cell."""

import math
from collections import Counter

from mlprobe.study.cells import Cell
from mlprobe.study.journal import Figures, Journal


def speed(bits_per_s: int | None) -> float:
    return bits_per_s or math.inf


class Results:
    def __init__(self, journal: Journal) -> None:
        self.cells: dict[Cell, list[Figures]] = {}
        for run in journal.runs:
            if run.figures and run.sound:
                self.cells.setdefault(run.cell, []).append(run.figures)
        # Claims are judged at the size that has the most runs, on the fastest link. One worker
        # exchanges with nobody, so that size is the last choice.
        sizes = Counter(run.cell.workers for run in journal.runs)
        self.workers = max(sizes, key=lambda n: (n > 1, sizes[n], n), default=0)
        links = [run.cell.bits_per_s for run in journal.runs if run.cell.workers == self.workers]
        self.link = max(links, key=speed, default=None)

    def of(self, platform: str, task: str) -> list[Figures]:
        """The runs that a claim about this platform and task is judged on."""
        return self.cells.get(Cell(platform, task, self.link, self.workers), [])

    def by_link(self, platform: str, task: str, workers: int) -> dict[int | None, list[Figures]]:
        """The fastest link first."""
        found = {
            cell.bits_per_s: runs
            for cell, runs in self.cells.items()
            if (cell.platform, cell.task, cell.workers) == (platform, task, workers)
        }
        return {link: found[link] for link in sorted(found, key=speed, reverse=True)}


def throughputs(runs: list[Figures]) -> list[float]:
    return [run.samples_per_s for run in runs]


def bottleneck(runs: list[Figures]) -> str:
    """The verdict that most of the runs got, or `mixed`."""
    [(name, count)] = Counter(run.summary.verdict.bottleneck for run in runs).most_common(1)
    return str(name) if 2 * count > len(runs) else "mixed"
