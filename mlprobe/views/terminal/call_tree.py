"""`report --tree`: the costs as a call tree."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.call_tree import Branch, call_tree
from mlprobe.analyzers.tables.catalog import table_of
from mlprobe.errors import MlprobeError
from mlprobe.units import percent
from mlprobe.views.palette import CAUSE_COLOURS, name_of
from mlprobe.views.terminal.stage_tree import print_stage_tree
from mlprobe.views.terminal.story_rows import plain

_SMALLEST_SHARE = 0.01
_CAUSE_WIDTH = max(len(name_of(cause)) for cause in CAUSE_COLOURS)


def print_tree(analysis: Analysis, console: Console) -> None:
    root = call_tree(table_of(analysis, "costs"))
    if not root.share:
        raise MlprobeError("This input has no training time to divide, so it has no call tree.")
    console.print(plain(analysis.summary.verdict.headline, "bold"))
    console.print(Text(f"Share {'Mostly'.ljust(_CAUSE_WIDTH)}  Call path", "dim"))
    for line in _lines(root, "", is_ascii=console.options.ascii_only):
        console.print(line, no_wrap=True, overflow="ellipsis")
    note = f"Shares are of the workers' training time. Paths under {percent(_SMALLEST_SHARE)}"
    console.print(Text(f"{note} are left out.", "dim"))
    print_stage_tree(analysis.summary.stages, console)


def _lines(branch: Branch, indent: str, is_ascii: bool, depth: int = 0) -> Iterator[Text]:
    middle, last, rail = ("|- ", "`- ", "|  ") if is_ascii else ("├─ ", "└─ ", "│  ")
    shown = [child for child in branch.children.values() if child.share >= _SMALLEST_SHARE]
    shown.sort(key=lambda child: -child.share)
    for child in shown:
        is_last = child is shown[-1]
        guide, below = (last, "   ") if is_last else (middle, rail)
        if not depth:
            guide = below = ""
        [(cause, _)] = child.causes.most_common(1)
        yield Text.assemble(
            f"{percent(child.share):>5} ",
            (name_of(cause).ljust(_CAUSE_WIDTH), CAUSE_COLOURS[cause]),
            (f"  {indent}{guide}", "dim"),
            plain(child.name),
        )
        yield from _lines(child, indent + below, is_ascii, depth + 1)
