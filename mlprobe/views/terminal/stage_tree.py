"""The part of `report --tree` for Spark: the user's calls, and the operators of their stages."""

from rich.console import Console
from rich.text import Text

from mlprobe.analyzers.summary import Stage
from mlprobe.analyzers.tables.stage_tree import StageGroup, stage_tree
from mlprobe.units import duration, percent, plural
from mlprobe.views.terminal.story_rows import plain

_SMALLEST_SHARE = 0.01


def print_stage_tree(stages: list[Stage], console: Console) -> None:
    if not (calls := _shown(stage_tree(stages))):
        return
    middle, last = ("|- ", "`- ") if console.options.ascii_only else ("├─ ", "└─ ")
    lines = [Text("\nShare Longest task  Spark call and operators", "dim")]
    for call in calls:
        lines.append(_line(call, "", call.name))
        parts = _shown(call.parts)
        for part in parts:
            count = len(part.stages)
            which = f"stage {part.stages[0].id}" if count == 1 else plural(count, "stage")
            lines.append(
                _line(part, last if part is parts[-1] else middle, f"{which}  {part.name}")
            )
    for line in lines:
        console.print(line, no_wrap=True, overflow="ellipsis")
    console.print(Text("These shares are of the time for which all tasks ran.", "dim"))


def _shown(groups: list[StageGroup]) -> list[StageGroup]:
    return [group for group in groups if group.share >= _SMALLEST_SHARE]


def _line(group: StageGroup, guide: str, name: str) -> Text:
    figures = f"{percent(group.share):>5} {duration(group.longest_task_s):>12}  "
    return Text.assemble(figures, (guide, "dim"), plain(name))
