"""The first thing to do. Every verdict has one, and hardware comes after what is free."""

from collections.abc import Iterator

from mlprobe.analyzers import platforms
from mlprobe.analyzers.findings.finding import PLAIN, Evidence
from mlprobe.analyzers.findings.gpu import advice_when_full
from mlprobe.analyzers.findings.healthy import where_time_goes
from mlprobe.analyzers.judge.bottleneck import FEWEST_TICKS
from mlprobe.analyzers.platforms.rules import WAITING, FrameKind
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.summary import FindingRow
from mlprobe.analyzers.vocabulary import Bottleneck, Section
from mlprobe.units import percent


def advice(evidence: Evidence, findings: list[FindingRow]) -> str:
    verdict = evidence.judgement.verdict
    if any(host.memory.kill for host in evidence.memory.values()):
        return findings[0].fix or ""
    if hang := next((row for row in findings if row.stacks), None):
        return hang.fix or ""
    if any(host.runs_out for host in evidence.memory.values()) and (
        leak := next((row for row in findings if row.kind == "memory_growth"), None)
    ):
        return leak.fix or ""
    # What is too little for a verdict is too little to act on.
    if verdict.reason and evidence.path.ticks < FEWEST_TICKS:
        return verdict.reason
    if options := [*_options(evidence, findings)]:
        return max(options, key=lambda option: option[0])[1]
    match verdict.bottleneck:
        case Bottleneck.UNKNOWN:
            return verdict.reason or ""
        case Bottleneck.GPU:
            return advice_when_full(evidence)
        case Bottleneck.NETWORK:
            return (
                "Exchange less often, or in fewer and larger messages, before buying a faster link."
            )
    return where_time_goes(evidence)


def _scores_by_hand(stack: Stack) -> bool:
    """It evaluates in the user's own code, and not in a model's."""
    in_platform = stack.frames[-1].package in platforms.PACKAGES
    return stack.section is Section.EVALUATION and not in_platform


def _options(evidence: Evidence, findings: list[FindingRow]) -> Iterator[tuple[float, str]]:
    """Each with the share of training that it should save. With no figure, half its cost."""
    training_s, share = max(evidence.run.window.length_s, 1e-9), evidence.causes.share
    for row in findings:
        if row.fix and row.kind != "memory_growth":
            half = (row.cost_s or 0) / training_s / 2
            yield half if row.saved_share is None else row.saved_share, row.fix
    if (evaluating := evidence.section(Section.EVALUATION)) >= PLAIN:
        fix = evidence.fix("evaluate_less", "Evaluate half as often, or on half of the set.")
        at = evidence.at(lambda stack: stack.section is Section.EVALUATION)
        most = f", most of all{at}" if at else ""
        line, own = evidence.dearest_line(_scores_by_hand)
        if line and 2 * own > evaluating:
            fix += f" Or rewrite {line.place} on whole arrays."
        yield evaluating / 2, f"Evaluation takes {percent(evaluating)} of training{most}. {fix}"
    if evidence.judgement.verdict.bottleneck is Bottleneck.UNKNOWN:
        return
    if (idle := share(bottleneck=Bottleneck.IDLE)) >= PLAIN:
        at = evidence.at(lambda stack: stack.label.kind in WAITING)
        sleeps = f"the job sleeps for {percent(idle)} of training"
        yield idle / 2, f"Remove or shorten the wait{at}: {sleeps}."
    if (disk := share(bottleneck=Bottleneck.DISK)) >= PLAIN:
        at = evidence.at(lambda stack: stack.label.kind is FrameKind.FILE)
        yield disk / 2, f"Write or sync less often{at}, or move the files to a faster disk."
