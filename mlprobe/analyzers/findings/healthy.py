"""Advice for a job that is limited by its own work, and in which no fault was found."""

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.findings.finding import MODEL, NOTICEABLE, PLAIN, Evidence
from mlprobe.analyzers.platforms.rules import FrameKind, Tag
from mlprobe.analyzers.vocabulary import Activity, Role, Section, place_of
from mlprobe.units import percent

_NATIVE = (FrameKind.DELEGATES, FrameKind.MAY_EXCHANGE)
# A backward pass does about twice the arithmetic of its forward pass. Twice that is something else.
_HEAVY_BACKWARD = 4


def where_time_goes(evidence: Evidence) -> str:
    model = sum(map(evidence.section, MODEL))
    if lopsided := _lopsided_step(evidence, model):
        return lopsided
    if (waiting := evidence.causes.share(via=Via.TURN)) >= PLAIN:
        return (
            f"Workers wait for each other's turn {percent(waiting)} of the time. Even out their"
            " work in each step, and give each its own cores."
        )
    own = not evidence.judgement.verdict.pid
    if model > 1 - PLAIN and own:
        return (
            f"Nothing cheap is left outside the model: {percent(model)} of the time is its own"
            f" forward, backward and optimizer steps. {_inside(evidence)}"
        )
    line, share = evidence.dearest_line(lambda stack: stack.section not in MODEL)
    if model > 0.5 and line and own:
        return (
            f"Little is left: {percent(model)} of the time is the model's own steps. The dearest"
            f" line beside them is {line.place}, with {percent(share)}."
        )
    if (native := evidence.share_in(lambda stack: stack.label.kind in _NATIVE)) > 0.5:
        return (
            f"No fault was found: {percent(native)} of the time is the framework's own native step."
            f" {_inside(evidence)}"
        )
    if evidence.run.lines_reason:
        return "To see which lines take the time, run it for longer on Python 3.11 or later."
    return _dearest_line(evidence) or (
        "No fault was found, and no one line stands out. Faster CPUs would help."
    )


def _lopsided_step(evidence: Evidence, model: float) -> str | None:
    """The forward pass costs what the batch does. A step that costs far more pays for something
    else, which is mostly the number of parameters."""
    updating = evidence.section(Section.OPTIMIZER)
    if updating > max(PLAIN, model / 2):
        fix = evidence.fix("cheaper_updates", "Use larger batches, or update fewer parameters.")
        return f"The optimizer takes {percent(updating)}, more than both passes together. {fix}"
    # Ranks also exchange, and wait for each other, in the backward pass.
    computing = evidence.causes.share(activity=Activity.COMPUTE, via=Via.OWN)
    backward = evidence.section(Section.BACKWARD) - (1 - computing)
    # A forward pass that is written without modules has no frames to show it.
    forward = computing - backward - updating
    if backward < max(0.5, _HEAVY_BACKWARD * forward):
        return None
    fix = evidence.fix("cheaper_gradients", "Use larger batches, or train fewer parameters.")
    at = evidence.at(lambda stack: stack.section is Section.BACKWARD)
    return (
        f"The backward pass{at} takes {percent(backward)}, where twice the forward pass's"
        f" {percent(forward)} is usual: it makes far more gradients than the batch needs. {fix}"
    )


def _inside(evidence: Evidence) -> str:
    """Needless arithmetic looks the same from outside as the kind that a model needs."""
    ways = []
    forward = evidence.section(Section.FORWARD)
    if (along := evidence.share_in(lambda s: Tag.SEQUENCES in s.tags)) > PLAIN * forward > 0:
        ways.append(
            f"{percent(min(along / forward, 1))} of the forward pass runs along sequences, so if"
            " batches are padded to a fixed length, pad only to the longest."
        )
    ways += filter(None, [_idle_cores(evidence)])
    return " ".join(ways) or "Less arithmetic in each step, or faster processors, would help."


def _idle_cores(evidence: Evidence) -> str:
    if (spare := int(min(map(evidence.spare_cores, evidence.run.counted)) + 0.25)) < 1:
        return ""
    count = round(evidence.run.mean(lambda process: process.cpu)) + spare
    threads = evidence.fix("set_threads", "Set OMP_NUM_THREADS to {count}.", count=count)
    more = evidence.fix("more_threads", threads, count=count)
    return f"Some cores are idle, which large operations could use. {more}"


def _dearest_line(evidence: Evidence) -> str | None:
    verdict, lines, run = evidence.judgement.verdict, evidence.lines, evidence.run
    culprits = (p for p in run.processes if (p.node, p.pid) == (verdict.node, verdict.pid))
    role = next(map(run.role, culprits), Role.WORKER)
    working = lines[(lines.role == role) & (lines.activity == verdict.activity) & (lines.line > 0)]
    for row in working[working.share >= NOTICEABLE].head(1).to_dict("records"):
        place = place_of(row["file"], row["line"], row["function"])
        within = f", with {percent(row['share'])} of training" * (role is Role.WORKER)
        if deepest := evidence.deepest_call(place):
            within += f", mostly in `{deepest}`"
        return (
            f"The {role}'s dearest line is {place}{within}. Make that cheaper, or run it less"
            f" often, before you buy faster CPUs. {_idle_cores(evidence) * bool(deepest)}"
        ).strip()
    return None
