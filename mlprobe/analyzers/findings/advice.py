"""Which remedy comes first, and what to say where there is none."""

from collections.abc import Iterable, Iterator

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE, Advice, Finding
from mlprobe.analyzers.reduce.model import TraceFacts
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import EXCHANGES, MODEL, Effect, Resource
from mlprobe.units import percent

# A smaller saving is lost in the difference between two runs of one job.
_WORTH_HAVING = 0.02
_IN_THE_CODE = [
    "the input",
    "the loop's own lines",
    "checkpoints",
    "evaluation",
    "garbage collection",
]
# A wait for these that no finding explains is no sign that all is well with them.
_WAITED_FOR = {
    Resource.CPU_QUEUE: ("the cores", "a free core"),
    Resource.NETWORK: ("the network",) * 2,
}


def best(findings: Iterable[Finding]) -> tuple[Finding, Advice] | None:
    """The largest saving that leaves learning alone, if it is at least half of the largest of all.
    What costs money comes after what is free."""
    offers = [(finding, one) for finding in findings for one in finding.options if one]
    offers = [offer for offer in offers if offer[0].warns or _saving(offer) >= _WORTH_HAVING]
    offers = [offer for offer in offers if not offer[1].remedy.costs_money] or offers
    if not offers:
        return None
    least = max(map(_saving, offers)) / 2
    harmless = [
        offer
        for offer in offers
        if offer[1].remedy.effect is not Effect.CHANGES and _saving(offer) >= least
    ]
    return max(harmless or offers, key=_saving)


def _saving(offer: tuple[Finding, Advice]) -> float:
    """With no figure, half of the finding's cost."""
    finding, advice = offer
    return finding.costs.share / 2 if advice.saved is None else advice.saved


def where_time_goes(evidence: Evidence, found_any: bool) -> tuple[str, Frame | None]:
    """For a job that no remedy fits, with the line that it names. It guesses at nothing."""
    costs, sentences = evidence.costs, []
    line = costs.line
    model = sum(evidence.sections[section] for section in MODEL)
    if (turns := costs.where(lambda cost: cost.via is Via.TURN).share) >= LARGE:
        sentences.append(f"Workers wait for each other's turn for {percent(turns)} of training.")
    elif model > 0.5:
        sentences.append(
            "Most of the time is the model's own forward, backward and optimizer steps."
        )
    if trace := evidence.run.trace:
        return " ".join([*sentences, *_in_trace(costs, trace)]), None
    if line and costs.where(lambda cost: cost.line == line).share >= NOTICEABLE:
        sentences.append(f"The slowest line is {line.place}{_deepest_call(evidence, line)}.")
    else:
        line = None
    if found_any:
        sentences.append("Nothing in the recording points to a remedy.")
    else:
        sentences += _what_was_checked(costs)
    if evidence.run.lines_reason:
        sentences.append("On Python 3.11 or later, mlprobe reads every stack itself.")
    return " ".join(sentences), line


def _what_was_checked(costs: Costs) -> Iterator[str]:
    has_stacks = (
        costs.where(lambda cost: cost.own.stack.frames or cost.end.stack.frames).share > 0.5
    )
    clear = list(_IN_THE_CODE) if has_stacks else []
    if costs.where(lambda cost: cost.own.stack.inside).share > 0.5:
        clear.append("the operators")
    needed = costs.by(lambda cost: cost.end.resource)
    for resource, (name, awaited) in _WAITED_FOR.items():
        if needed[resource] < LARGE:
            clear.append(name)
        else:
            yield f"The wait for {awaited} has no cause that mlprobe knows."
    if clear:
        listed = " or ".join(filter(None, [", ".join(clear[:-1]), clear[-1]]))
        yield f"No known fault was found in {listed}."
    if not has_stacks:
        yield "Without stacks, the code could not be checked."


def _in_trace(costs: Costs, trace: TraceFacts) -> Iterator[str]:
    """It has operators, and no lines."""
    for operator, share in costs.by(lambda cost: cost.operator).most_common(1):
        if share >= NOTICEABLE:
            yield f"The slowest operator is `{operator}`."
    if trace.missing_ranks and costs.where(lambda c: c.own.activity in EXCHANGES).share >= LARGE:
        yield "Report on the traces of all ranks together, to tell a slow link from a late rank."
    else:
        yield "Nothing in the trace points to a remedy. `mlprobe report --tree` has the call paths."


def _deepest_call(evidence: Evidence, line: Frame) -> str:
    """The innermost public function of a library that has most of this line's time."""
    at_line = evidence.costs.where(lambda cost: cost.line == line)
    beneath: dict[tuple[str, ...], float] = {}
    for cost, share in at_line:
        frames = cost.end.stack.frames
        called = frames[frames.index(line) + 1 :] if line in frames else ()
        names = tuple(
            f"{frame.module.partition('._')[0]}.{frame.function}"
            for frame in called
            if frame.function.rpartition(".")[2][:1].isalpha()
        )
        for depth in range(1, len(names) + 1):
            beneath[names[:depth]] = beneath.get(names[:depth], 0) + share
    most = [names for names, share in beneath.items() if 2 * share > at_line.share]
    return f", mostly in `{max(most, key=len)[-1]}`" if most else ""
