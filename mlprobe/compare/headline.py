"""A comparison in two or three sentences."""

from collections.abc import Callable
from typing import Any

from mlprobe.analyzers.vocabulary import place_of
from mlprobe.units import brief, duration, percent

# A part "accounts for" a change from this much of it. Beyond the second, another part undid some.
_MOST_OF_IT, _MORE_THAN_ALL = 0.5, 1.1
_NAMES = {
    "unknown": "time of unknown activity",
    "gc": "garbage collection",
    "idle": "idle time",
    "cpu_queue": "waiting for a core",
    "data": "loading data",
    "forward": "the forward pass",
    "backward": "the backward pass",
    "optimizer": "the optimizer",
    "checkpoint": "checkpointing",
}


def headline(change: dict[str, Any], comparison: dict[str, Any], names: tuple[str, str]) -> str:
    """`change` is the part of the comparison that it is judged by."""
    if "unit" in change:
        what, written = "A sample" if change["unit"] == "sample" else "A step", brief
    else:
        what, written = "Training" if comparison["measure"] == "training_s" else "The run", duration
    before, after = (written(change[side]["mean_s"]) for side in ("before", "after"))
    first, second = names
    if change["outcome"] == "no_change":
        times = f"{before} in {first}, and {after} in {second}"
        return f"No change beyond noise: {what.lower()} took {times}."
    amount = (
        f"{percent(abs(change['change']))} {'more' if change['outcome'] == 'slower' else 'less'}"
    )
    whole = f"{what} takes {amount} time, from {before} in {first} to {after} in {second}."
    return f"{whole} {_cause(change, written)}".strip()


def _cause(change: dict[str, Any], written: Callable[[float], str]) -> str:
    if queued := _is_the_machines(change):
        axis, key = "resources", "cpu_queue"
    elif change["section"] not in (None, "other"):
        axis, key = "sections", change["section"]
    elif change["activity"]:
        axis, key = "activities", change["activity"]
    else:
        return ""
    part_s = change[axis][key]["change_s"]
    name, share = _NAMES.get(key, key.replace("_", " ")), part_s / change["change_s"]
    if share > _MORE_THAN_ALL:
        went, others = ("rose", "fell") if part_s > 0 else ("fell", "rose")
        rest = written(abs(part_s - change["change_s"]))
        cause = f"{name} {went} by {written(abs(part_s))}, while the rest {others} by {rest}."
    else:
        most = "accounts for" if share >= _MOST_OF_IT else "is the largest part, at"
        cause = f"{name} {most} {'all of it' if share >= 1 else written(abs(part_s))}."
    if (line := change["line"]) and not queued:
        cause += f" The line that changed most is {place_of(line['file'], line['line'])}."
    return cause[0].upper() + cause[1:]


def _is_the_machines(change: dict[str, Any]) -> bool:
    """More work means more waiting for a core. Only what goes beyond that is not the code's."""
    cpu, queue = (change["resources"][key] for key in ("cpu", "cpu_queue"))
    in_step_s = queue["before_s"] * cpu["change_s"] / cpu["before_s"] if cpu["before_s"] else 0
    return bool((queue["change_s"] - in_step_s) / change["change_s"] >= _MOST_OF_IT)
