"""Which of a summary's predictions are worth a reader's time."""

from mlprobe.analyzers.summary import FindingRow, Summary, WhatIf

# A smaller change is lost in the difference between two runs of one job.
TRIFLE = 0.05
# That CPUs twice as fast would save about half only says again that the job is CPU-bound.
_ALL_CPU = 0.45


def advised(summary: Summary) -> FindingRow | None:
    """The finding whose fix is the verdict's advice."""
    place = summary.verdict.finding
    return None if place is None else summary.findings[place]


def worthwhile(summary: Summary) -> list[WhatIf]:
    """Each saves more than a trifle beyond a milder change of its kind. The greatest is first."""
    rows, so_far = [], dict[str, float]()
    for row in _improvements(summary):
        if row.change == "cpu" and (row.saved_share or 0) >= _ALL_CPU:
            continue
        if (saved := row.saved_share or 0) - so_far.get(row.change, 0) >= TRIFLE:
            so_far[row.change] = saved
            rows.append(row)
    return sorted(rows, key=lambda row: -(row.saved_share or 0))


def mildest(summary: Summary) -> list[WhatIf]:
    """Of each kind of change, the least that is worthwhile."""
    rows = {row.change: row for row in worthwhile(summary)}.values()
    return sorted(rows, key=lambda row: -(row.saved_share or 0))


def alternatives(summary: Summary) -> list[WhatIf]:
    """The mildest changes that no finding's fix has made already."""
    found = advised(summary)
    fixed = {row.remedy for row in summary.findings if row.remedy}
    cost = (found.cost_s or 0) / summary.training_s if found and summary.training_s else None

    def removes_the_same(row: WhatIf) -> bool:
        return cost is not None and not row.factor and abs((row.saved_share or 0) - cost) < TRIFLE

    return [
        row for row in mildest(summary) if row.remedy not in fixed and not removes_the_same(row)
    ]


def predictions(summary: Summary) -> list[WhatIf]:
    """For a table: the advised change, and then the others that would be felt."""
    found = advised(summary)
    first = [row for row in summary.what_if if found and row.remedy and row.remedy == found.remedy]
    said = {row.saved_share for row in first}
    others = [row for row in worthwhile(summary) if row.saved_share not in said]
    return [*first, *others, *setbacks(summary)]


def trifles(summary: Summary) -> list[WhatIf]:
    """The kinds of change that buy next to nothing, each at its boldest."""
    boldest = {row.change: row for row in _improvements(summary)}
    return [r for r in boldest.values() if (r.saved_share or 0) < TRIFLE and not r.remedy]


def setbacks(summary: Summary) -> list[WhatIf]:
    """The changes for the worse that would be felt."""
    return [row for row in summary.what_if if _is_worse(row) and -(row.saved_share or 0) >= TRIFLE]


def withheld(summary: Summary) -> dict[str, list[str]]:
    """The labels of the changes that have no prediction, by the reason."""
    labels: dict[str, list[str]] = {}
    for row in summary.what_if:
        if row.saved_share is None and not _is_worse(row):
            labels.setdefault(row.reason or "", []).append(row.label)
    return labels


def _is_worse(row: WhatIf) -> bool:
    return (row.factor or 1) < 1


def _improvements(summary: Summary) -> list[WhatIf]:
    rows = [row for row in summary.what_if if row.saved_share is not None and not _is_worse(row)]
    return sorted(rows, key=lambda row: row.factor or float("inf"))
