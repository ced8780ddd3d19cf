"""A comparison as Markdown, for a pull request."""

from typing import Any

from mlprobe.compare.comparison import judged
from mlprobe.views import comparison as comparisons
from mlprobe.views.markdown import markup
from mlprobe.views.palette import name_of
from mlprobe.views.wording import phrases


def comparison_text(compared: dict[str, Any]) -> str:
    change = judged(compared)
    written = comparisons.time_format(change)
    commands = comparisons.commands_of(compared).items()
    facts = [*map(markup.text, comparisons.facts_of(compared))]
    facts += (f"{title}: {markup.code(command)}" for title, command in commands)
    blocks = [f"## {markup.text(compared['headline'])}", markup.bullets(facts)]
    blocks += (f"> {markup.prose(note)}" for note in compared["notes"])

    def figures(part: dict[str, Any]) -> list[str]:
        moved = comparisons.signed(part["change_s"], written)
        moved = f"**{moved}**" if part["significant"] else f"{moved} (noise)"
        return [written(part["before_s"]), written(part["after_s"]), moved]

    each = f", for each {change['unit']}" if "unit" in change else ""
    titles = ["Before", "After", "Change"]
    lines = [
        [
            markup.cell(phrases.place(line["file"], line["line"])),
            markup.cell(line["source"]),
            *figures(line),
        ]
        for line in comparisons.changed_lines(change)
    ]
    blocks.append(markup.table(f"Lines that changed{each}", ["Line", "Code", *titles], lines))
    for axis, parts in comparisons.parts_of(change).items():
        rows = [[name_of(key), *figures(part)] for key, part in parts.items()]
        word = comparisons.AXES[axis]
        blocks.append(markup.table(f"Time by {word}{each}", [word.capitalize(), *titles], rows))
    return markup.joined(blocks)
