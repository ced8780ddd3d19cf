"""The slowest modules and operators, for the closing summary."""

from rich.text import Text

from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.tables.inside import slowest_operators
from mlprobe.errors import printable
from mlprobe.units import percent
from mlprobe.views.wording import inside_phrases

_SMALLEST_SHARE = 0.01
_MOST_ROWS = 5


def inside_lists(summary: Summary) -> dict[str, list[Text]]:
    """Each is a title over one-line rows."""
    modules = [
        (
            row.share,
            inside_phrases.module_name(row),
            f"{row.kind}  {inside_phrases.tensor(row.shape, row.dtype)}",
        )
        for row in summary.modules or ()
    ]
    operators = []
    for name, share, largest in slowest_operators(summary):
        module = inside_phrases.module_name(largest)
        where = f"in {module}" if module else f"in {largest.section}"
        if percent(largest.share) != percent(share):
            where = f"mostly {where}"
        operators.append((share, name, f"{where}  {inside_phrases.operands(largest)}"))
    return {
        "modules": _titled("Slowest modules, forward and backward", modules),
        "operators": _titled("Slowest operators", operators),
    }


def _titled(title: str, rows: list[tuple[float, str, str]]) -> list[Text]:
    rows = [row for row in rows[:_MOST_ROWS] if row[0] >= _SMALLEST_SHARE]
    if not rows:
        return []
    width = max(len(printable(name)) for _, name, _ in rows)
    lines = (
        Text.assemble(
            f"{percent(share):>4} {printable(name).ljust(width)}  ",
            (printable(about), "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )
        for share, name, about in rows
    )
    return [Text(title, "dim"), *lines]
