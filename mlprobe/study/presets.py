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


def grid(
    platforms: list[str], tasks: list[str], links: list[int | None], workers: list[int]
) -> list[Cell]:
    """Platforms vary fastest, so that the runs to be compared are made close together."""
    cells = (Cell(p, t, b, w) for w, b, t, p in product(workers, links, tasks, platforms))
    return [cell for cell in dict.fromkeys(cells) if cell.is_possible]


def _at(link: int, platforms: str, tasks: str, repeats: int) -> dict[Cell, int]:
    return dict.fromkeys(grid(platforms.split(), tasks.split(), [link], [WORKERS]), repeats)


# The cells that the claims rest on. A run is mostly start-up, so those that take long, or that only
# meet a cell with more repeats, have fewer. The stragglers' are cheap, and differ little.
_CLAIMED = {
    **_at(_FAST, "spark pmls mxnet", "logreg", REPEATS),
    **_at(_FAST, "spark tensorflow", "mlp1", 2),
    **_at(_FAST, "mxnet", "mlp1", REPEATS),
    **_at(_FAST, "spark pmls tensorflow", "mlp2", REPEATS),
    **_at(_FAST, "mxnet", "mlp2", 3 * REPEATS),  # claim 5 needs its usual verdict
    **_at(_FAST, "spark-rdd", "mlp2", 2),
    **_at(_MIDDLE, "spark", "mlp2", 2),
    **_at(_MIDDLE, "pmls tensorflow mxnet", "mlp2", REPEATS),
    **_at(_SLOW, "spark", "mlp2", 2),
    **_at(_FAST, "pmls pmls-stale", "fixed-straggler", 9 * REPEATS),
    **_at(_FAST, "pmls pmls-stale", "random-straggler", 3 * REPEATS),
}
# These only fill in the picture, and are run once.
_QUICK_CONTEXT = [
    *grid([*COMPARED], ["logreg", "mlp1", "mlp2"], [_FAST], [WORKERS]),
    Cell("torch", "mlp2", _MIDDLE, WORKERS),
    Cell("pmls-stale", "mlp2", _FAST, WORKERS),
]
_FULL_CONTEXT = [
    *grid([*COMPARED], ["mlp2"], [_SLOW], [WORKERS]),
    *grid([*COMPARED], ["mlp2"], [_FAST], [1]),
]


def preset(quick: bool, repeats: int | None, shaped: bool) -> dict[Cell, int]:
    """The quick study is a part of the full one, so a folder can go on from one to the other."""
    counts = {cell: repeats or (1 if quick else count) for cell, count in _CLAIMED.items()}
    for cell in _QUICK_CONTEXT if quick else _QUICK_CONTEXT + _FULL_CONTEXT:
        counts.setdefault(cell, repeats or 1)
    if shaped:
        return counts
    return {replace(c, bits_per_s=None): n for c, n in counts.items() if c.bits_per_s == _FAST}
