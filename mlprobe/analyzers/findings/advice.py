"""The first thing to do. Every verdict has one, and hardware comes after what is free."""

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.findings.finding import NOTICEABLE, PLAIN, Evidence
from mlprobe.analyzers.findings.loop import MODEL
from mlprobe.analyzers.platforms.rules import WAITING, Kind
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.summary import FindingRow
from mlprobe.analyzers.vocabulary import Bottleneck, Role, Section
from mlprobe.units import percent

_NATIVE = (Kind.DELEGATES, Kind.MAY_EXCHANGE)
# Needless arithmetic looks the same from outside as the kind that a model needs.
_INSIDE = "Less arithmetic in each step, or faster processors, would help."


def advice(evidence: Evidence, findings: list[FindingRow]) -> str:
    verdict, evaluating = evidence.judgement.verdict, evidence.section(Section.EVALUATION)
    # A fix with no figure is for something that will stop the job, or is taken at half its cost.
    training_s = max(evidence.run.window.length_s, 1e-9)

    def worth(row: FindingRow) -> float:
        return (row.cost_s or 0) / training_s / 2 if row.saved_share is None else row.saved_share

    if any(host.memory.kill for host in evidence.memory.values()):
        return findings[0].fix or ""
    first = max(findings, key=lambda row: (bool(row.stacks), worth(row)), default=None)
    if evaluating >= PLAIN and (not first or evaluating / 2 > worth(first)):
        fix = evidence.fix("evaluate_less", "Evaluate half as often, or on half of the set.")
        at = evidence.at(lambda stack: stack.section is Section.EVALUATION)
        most = f", most of all{at}" if at else ""
        return f"Evaluation takes {percent(evaluating)} of training{most}. {fix}"
    if first and first.fix:
        return first.fix
    match verdict.bottleneck:
        case Bottleneck.UNKNOWN:
            return verdict.reason or ""
        case _ if (idle := evidence.causes.share(bottleneck=Bottleneck.IDLE)) >= PLAIN:
            at = evidence.at(lambda stack: stack.label.kind in WAITING)
            return (
                f"Remove or shorten the wait{at}: the job sleeps for {percent(idle)} of its time."
            )
        case _ if evidence.causes.share(bottleneck=Bottleneck.DISK) >= PLAIN:
            at = evidence.at(lambda stack: stack.label.kind is Kind.FILE)
            return f"Write or sync less often{at}, or move the files to a faster disk."
        case Bottleneck.GPU:
            return "The GPU is kept busy. Use mixed precision if you do not, and then a faster GPU."
        case Bottleneck.NETWORK:
            return (
                "Exchange less often, or in fewer and larger messages, before buying a faster link."
            )
    return _for_healthy_job(evidence)


def _for_healthy_job(evidence: Evidence) -> str:
    verdict, lines = evidence.judgement.verdict, evidence.lines
    model, updating = sum(map(evidence.section, MODEL)), evidence.section(Section.OPTIMIZER)
    if updating > max(PLAIN, model / 2):
        fix = evidence.fix("cheaper_updates", "Use larger batches, or update fewer parameters.")
        return f"The optimizer takes {percent(updating)}, more than both passes together. {fix}"
    if (waiting := evidence.causes.share(via=Via.TURN)) >= PLAIN:
        return (
            f"Workers wait for each other's turn {percent(waiting)} of the time. Even out their"
            " work in each step, and give each its own cores."
        )
    if model > 1 - PLAIN and not verdict.pid:
        return (
            f"Nothing cheap is left outside the model: {percent(model)} of the time is its own"
            f" forward, backward and optimizer steps. {_INSIDE}"
        )
    line, share = evidence.dearest_line(lambda stack: stack.section not in MODEL)
    if model > 0.5 and line and not verdict.pid:
        return (
            f"Little is left: {percent(model)} of the time is the model's own steps. The dearest"
            f" line beside them is {line.place}, with {percent(share)}."
        )
    if (native := evidence.share_in(lambda stack: stack.label.kind in _NATIVE)) > 0.5:
        return (
            f"No fault was found: {percent(native)} of the time is the framework's own native step."
            f" {_INSIDE}"
        )
    culprits = (p for p in evidence.run.processes if (p.node, p.pid) == (verdict.node, verdict.pid))
    role = next(map(evidence.run.role, culprits), Role.WORKER)
    working = lines[(lines.role == role) & (lines.activity == verdict.activity) & (lines.line > 0)]
    for row in working[working.share >= NOTICEABLE].head(1).to_dict("records"):
        place = Frame(row["function"], row["file"], row["line"], "", "", "", True).place
        return (
            f"The {role}'s dearest line is {place}, with {percent(row['share'])} of its time. Make"
            " that cheaper, or use faster CPUs."
        )
    return "No fault was found, and no one line stands out. Faster CPUs would help."
