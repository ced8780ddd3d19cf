"""Which cells a study has, and how often each is run."""

from dataclasses import replace
from itertools import product

from mlprobe.study.cells import Cell

REPEATS = 3
WORKERS = 2
# On `mlp2`, the first is more than any platform needs, and the last is too slow for all of them.
LINKS = (10_000_000_000, 300_000_000, 50_000_000)
COMPARED = ("spark", "pmls", "tensorflow", "mxnet", "torch")
_FAST, _MIDDLE, _SLOW = LINKS
_STRAGGLERS = ("fixed-straggler", "random-straggler")


def grid(
    platforms: list[str], tasks: list[str], links: list[int | None], workers: list[int]
) -> list[Cell]:
    """Platforms vary fastest, so that the runs to be compared are made close together."""
    cells = (Cell(p, t, b, w) for w, b, t, p in product(workers, links, tasks, platforms))
    return [cell for cell in dict.fromkeys(cells) if cell.is_possible]


_CLAIMED = [
    *grid(["spark", "pmls", "mxnet"], ["logreg"], [_FAST], [WORKERS]),
    *grid(["spark", "tensorflow", "mxnet"], ["mlp1", "mlp2"], [_FAST], [WORKERS]),
    *grid(["spark-rdd", "pmls"], ["mlp2"], [_FAST], [WORKERS]),
    *grid(["spark", "pmls", "tensorflow", "mxnet"], ["mlp2"], [_MIDDLE], [WORKERS]),
    Cell("spark", "mlp2", _SLOW, WORKERS),
    *grid(["pmls", "pmls-stale"], [*_STRAGGLERS], [_FAST], [WORKERS]),
]
_CONTEXT = [
    *grid([*COMPARED], ["logreg", "mlp1", "mlp2"], [_FAST], [WORKERS]),
    *grid([*COMPARED], ["mlp2"], [*LINKS], [WORKERS]),
    Cell("pmls-stale", "mlp2", _FAST, WORKERS),
    *grid([*COMPARED], ["mlp2"], [_FAST], [WORKERS + 1]),
]


def preset(quick: bool, repeats: int | None, shaped: bool) -> dict[Cell, int]:
    """The cells that the claims rest on are repeated. Those that fill in the picture are not.

    The quick study is a part of the full one, so a folder can go on from one to the other.
    """
    counts = dict.fromkeys(_CLAIMED, repeats or (1 if quick else REPEATS))
    for cell in _CONTEXT:
        if not quick or (cell.workers == WORKERS and cell.bits_per_s != _SLOW):
            counts.setdefault(cell, 1)
    if shaped:
        return counts
    return {replace(c, bits_per_s=None): n for c, n in counts.items() if c.bits_per_s == _FAST}
