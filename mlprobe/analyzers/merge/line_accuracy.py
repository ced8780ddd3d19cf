"""Whether py-spy's samples can bear a share for each line. The direct reader's always can."""

from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.reduce.model import Process
from mlprobe.units import percent

# py-spy loses the stacks of busy Python code, and their time goes to other lines. No length of run
# evens that out.
_MOST_LOST = 0.05
# With chance added, at two standard errors, a share may be off by no more than this.
_MOST_ERROR = 0.1
_BETTER_READER = "Standard builds of Python 3.11 to 3.15 are read more often, and lose none."


def why_no_lines(counted: dict[Process, Series]) -> str | None:
    """`counted` has the part of each bin that is training, for each worker."""
    lost_s = sampled_s = rounds = 0.0
    for process, part in counted.items():
        code = process.code
        if any(seen.any() for seen in code.paired.values()):
            return None  # only the direct reader pairs a stack with its thread's state
        if code.stacks and code.rounds is not None and not process.jvm:
            lost_s += float(code.lost @ part)
            sampled_s += float(process.alive @ part)
            rounds += float(code.rounds @ (part > 0))
    if not rounds:
        return None
    lost = float(ratio(lost_s, sampled_s))
    if lost > _MOST_LOST:
        return (
            f"No lines are shown: py-spy lost {percent(lost)} of the stacks, so their shares would"
            f" be wrong. {_BETTER_READER}"
        )
    if lost + rounds**-0.5 > _MOST_ERROR:
        return (
            f"No lines are shown: py-spy took only {rounds:.0f} stacks, too few for their shares."
            " Run for longer, or raise `--budget`."
        )
    return None
