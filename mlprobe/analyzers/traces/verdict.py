"""A trace's verdict, and what it cannot show."""

from collections.abc import Iterator

from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE
from mlprobe.analyzers.judge.confidence import MEDIUM_LEAD, NO_VERDICT, Doubt, weigh
from mlprobe.analyzers.summary import FindingRow, Steps, Verdict
from mlprobe.analyzers.traces.findings import SPENT_IN, fix_for
from mlprobe.analyzers.traces.team import Team
from mlprobe.analyzers.vocabulary import Bottleneck, Confidence
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import EventKind
from mlprobe.units import brief, percent

BLIND = (
    "A trace shows no scheduler, disk or network state, and tracing slows the host. `mlprobe run`"
    " sees those."
)
_NO_GPU = (
    "The job uses GPUs, and their events are not in the trace. Add `ProfilerActivity.CUDA` to the"
    " profiler's `activities`."
)
_CUT = "The file ends before the GPU's events, which PyTorch writes last. Export or copy it again."
# Hosts that keep time with NTP are much closer than this, and two runs are further apart.
_CLOCKS_APART_S = 1.0
_IN_EXCHANGE = (Part.TRANSFER, Part.WAIT, Part.COLLECTIVES)


def verdict_of(
    team: Team, causes: dict[Bottleneck, float], steps: Steps | None, findings: list[FindingRow]
) -> Verdict:
    bottleneck = _choice(team)
    own = [part for part in Part if team.cell(part)[0] is bottleneck] or [Part.UNSEEN]
    part = Part.UNSEEN if bottleneck is Bottleneck.UNKNOWN else max(own, key=team.parts.__getitem__)
    _, activity, resource = team.cell(part)
    late = team.workers[team.late].source if part is Part.WAIT and team.late is not None else None
    headline = _headline(team, part, bottleneck, percent(causes[bottleneck]))
    advice, reason = fix_for(part, team), None
    if findings and part in (Part.KERNELS, Part.OPERATORS):  # waste comes before real work
        advice = findings[0].fix or advice
    if team.misses_gpu:
        reason = advice = _NO_GPU if all(w.source.complete for w in team.workers) else _CUT
        headline = "No verdict: the trace has the host's side of a job on GPUs, and not theirs."
    elif bottleneck is Bottleneck.UNKNOWN:
        reason = "A trace does not show whether the host computes or waits outside of operators."
    confidence, doubts = weigh([*_doubts(team, bottleneck, steps)])
    return Verdict(
        bottleneck,
        activity=activity,
        resource=resource,
        reason=reason,
        confidence=confidence,
        node=late.host if late else None,
        pid=late.pid if late else None,
        headline=headline,
        share=causes[bottleneck],
        bridge="That is averaged over all ranks, the late one included." if late else None,
        evidence=[*_evidence(team, part)],
        doubts=doubts,
        advice=advice,
    )


def _choice(team: Team) -> Bottleneck:
    causes = team.causes
    if team.misses_gpu:
        return Bottleneck.UNKNOWN
    # The slow rank's own work is what the others wait for, so it comes before that work.
    if team.late is not None:
        rivals = (causes[Bottleneck.NETWORK], LARGE)
        if team.others_wait(team.late) >= max(rivals):
            return Bottleneck.STRAGGLER
    return causes.most_common(1)[0][0]


def _headline(team: Team, part: Part, bottleneck: Bottleneck, share: str) -> str:
    of_time = f"for {share} of the traced time"
    ranks = "GPUs" if team.on_gpu else "ranks"
    match part:
        case Part.KERNELS:
            return f"GPU-bound: kernels compute {of_time}."
        case Part.WAIT if team.late is not None:
            return f"Straggler: {ranks} wait for {team.workers[team.late].name} {of_time}."
        case Part.WAIT:
            return f"Uneven ranks: {ranks} wait for whichever comes last {of_time}."
        case Part.INPUT:
            return f"Input-bound: training waits for batches {of_time}."
        case Part.TRANSFER | Part.COLLECTIVES if bottleneck is Bottleneck.CPU:
            return f"CPU-bound {of_time}, most of all in exchanges within one host."
        case Part.TRANSFER:
            return f"Network-bound: collectives hold the {ranks} up {of_time}."
        case Part.COLLECTIVES:
            return f"Communication-bound: collectives hold training up {of_time}."
        case Part.SLEEP:
            return f"Idle: the job sleeps {of_time}."
        case Part.UNSEEN:
            who = "the GPU idles while the host" if team.on_gpu else "the job"
            return f"No verdict: {who} is outside PyTorch's operators {of_time}."
    if team.on_gpu:
        return f"CPU-bound: the GPU waits for the host {of_time}, most of all in {SPENT_IN[part]}."
    return f"CPU-bound: operators and the Python between them run {of_time}."


def _evidence(team: Team, part: Part) -> Iterator[str]:
    parts, workers = team.parts, team.workers
    lines = []
    if team.on_gpu:
        span_s = max(sum(worker.gpu["span_s"] for worker in workers), 1e-12)
        compute, exposed, idle = (
            percent(sum(worker.gpu[name] for worker in workers) / span_s)
            for name in ("compute_s", "exposed_communication_s", "idle_s")
        )
        talks = any(worker.has(EventKind.COLLECTIVE_KERNEL) for worker in workers)
        lines.append(
            f"From its first event to its last, {'a' if len(workers) > 1 else 'the'} GPU computes"
            f" for {compute}{f', only communicates for {exposed}' * talks} and idles for {idle}."
        )
    if team.misses_gpu:
        lines.append(f"The host waits for batches for {percent(parts[Part.INPUT])} of the time.")
    elif part not in (*_IN_EXCHANGE, Part.KERNELS):
        most = f", most of all{at}" if (at := team.whole.place(part)) else ""
        lines.append(f"{percent(parts[part])} of the time goes on {SPENT_IN[part]}{most}.")
    exchange = [*_of_exchange(team)]
    yield from [*exchange, *lines] if part in _IN_EXCHANGE else [*lines, *exchange]


def _of_exchange(team: Team) -> Iterator[str]:
    transfer, wait, unsplit = (team.parts[part] for part in _IN_EXCHANGE)
    if transfer + wait:
        rest = f", {percent(unsplit)} either" * (unsplit >= 0.005)
        yield (
            f"Collectives hold work up for {percent(transfer + wait + unsplit)} of the time:"
            f" {percent(transfer)} transfer, {percent(wait)} waiting for the last rank{rest}."
        )
    elif unsplit:
        yield f"Collectives hold work up for {percent(unsplit)} of the time, as transfers or waits."


def _doubts(team: Team, bottleneck: Bottleneck, steps: Steps | None) -> Iterator[Doubt]:
    def doubt(grave: object, sentence: str) -> Doubt:
        return Doubt(Confidence.LOW if grave else Confidence.MEDIUM, sentence)

    parts, sources = team.parts, [worker.source for worker in team.workers]
    on_wire = bottleneck is Bottleneck.NETWORK
    exchanges = sum(parts[part] for part in _IN_EXCHANGE) >= NOTICEABLE
    if not all(source.complete for source in sources):
        yield doubt(True, "A trace was cut short, and what is missing reads as time without work.")
    if team.missing_ranks:
        hides = ", so a wait for one of the others reads as transfer" * exchanges
        yield doubt(
            on_wire, f"The traces are of {team.processes} of {team.world_size} ranks{hides}."
        )
    elif parts[Part.COLLECTIVES] >= NOTICEABLE:
        yield doubt(
            on_wire and parts[Part.COLLECTIVES] > parts[Part.TRANSFER],
            "Sends, receives, and collectives that only one trace has may be transfers or waits.",
        )
    table = team.waits.table
    if exchanges and any(source.has_subgroups for source in sources) and not table.grouped.all():
        yield doubt(
            on_wire or bottleneck is Bottleneck.STRAGGLER,
            "The job has several process groups, and the trace does not say which each"
            " collective is of.",
        )
    if (apart_s := max(team.waits.ahead_s) - min(team.waits.ahead_s)) > _CLOCKS_APART_S:
        hosts = {source.host for source in sources}
        yield doubt(
            len(hosts) == 1 and None not in hosts,
            f"The traces' clocks are {brief(apart_s)} apart. Check that they are of one run.",
        )
    if bottleneck is Bottleneck.STRAGGLER:
        lost_s = table.groupby("collective").lost_s.sum()
        if lost_s.max() > lost_s.sum() / 2:
            yield doubt(True, "Most of the wait is at one collective, and may not come again.")
    elif bottleneck is not Bottleneck.UNKNOWN:
        (_, first), (_, second) = team.causes.most_common(2)
        if first - second < MEDIUM_LEAD:
            yield doubt(True, "It is a close call: the next in line takes nearly as much time.")
    if bottleneck is Bottleneck.UNKNOWN:
        yield NO_VERDICT
    if not steps:
        yield doubt(False, "No steps are marked, so start-up may be in the figures.")
    elif steps.count == 1:
        yield doubt(True, "The trace has one step, which may not be like the others.")
    if team.on_gpu:
        yield doubt(False, "The rules for GPUs have not been confirmed by fixes on real ones.")
    elif not team.misses_gpu and any(source.has_gpus for source in sources):
        yield doubt(True, "The machine has GPUs. If the job uses them, they were not traced.")
    yield doubt(False, BLIND)
