"""Confidence is earned by what was seen. Each doubt caps it, and says why in one sentence."""

from collections.abc import Iterator
from typing import NamedTuple

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.stragglers import Straggling
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.judge import gpus
from mlprobe.analyzers.judge.bottleneck import Choice
from mlprobe.analyzers.judge.critical_path import Path
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.event_log import BLIND
from mlprobe.analyzers.reduce.model import TraceFacts
from mlprobe.analyzers.summary import Phase
from mlprobe.analyzers.vocabulary import TEAM, Activity, Bottleneck, Confidence, TracePart
from mlprobe.recording.schema import LEFT_RUNNING
from mlprobe.units import brief, duration, percent, plural, size

# With these many ticks, one standard error of a share is about 8 and 5 points.
_MEDIUM_TICKS, _HIGH_TICKS = 40, 100
# Chance does not make a lead this wide, so it counts for one of those two steps.
_STANDARD_ERRORS = 4
# The lead that the first must have over the second, as shares of the time. Whatever is unseen or
# foreign raises a doubt once it is large enough to overturn the second of these.
MEDIUM_LEAD, _HIGH_LEAD = 0.08, 0.2
# A log's timers are exact, but Spark's first seconds are all warm-up.
_SHORTEST_LOG_S = 5.0
# With this many bytes, UDP is the job's own and no name lookup.
_UDP_BYTES = 100_000
# Hosts that keep time with NTP are much closer than this, and two runs are further apart.
_CLOCKS_APART_S = 1.0
_SPEEDING_UP = {
    Bottleneck.CPU: "faster CPUs",
    Bottleneck.NETWORK: "a faster network",
    Bottleneck.STRAGGLER: "evening out the workers",
    Bottleneck.INPUT: "faster input",
    Bottleneck.DISK: "a faster disk",
    Bottleneck.GPU: "a faster GPU",
    Bottleneck.IDLE: "sleeping less",
    Bottleneck.UNKNOWN: "cutting the time that has no known cause",
}
TRACE_IS_BLIND = (
    "A trace shows no scheduler, disk or network state, and tracing slows the host. `mlprobe run`"
    " sees those."
)


class Doubt(NamedTuple):
    leaves: Confidence
    sentence: str


def _low(sentence: str) -> Doubt:
    return Doubt(Confidence.LOW, sentence)


def _medium(sentence: str) -> Doubt:
    return Doubt(Confidence.MEDIUM, sentence)


def weigh(doubts: list[Doubt]) -> tuple[Confidence, list[str]]:
    """The confidence that they leave, and their sentences, the gravest first."""
    doubts = sorted(doubts, key=lambda doubt: doubt.leaves is not Confidence.LOW)
    return doubts[0].leaves if doubts else Confidence.HIGH, [doubt.sentence for doubt in doubts]


NO_VERDICT = _low("What was seen does not support a verdict.")


def doubts_about(
    choice: Choice,
    attribution: Attribution,
    path: Path,
    straggling: Straggling | None,
    phases: list[Phase],
) -> Iterator[Doubt]:
    run = attribution.run
    if choice.bottleneck is Bottleneck.UNKNOWN:
        yield NO_VERDICT
    else:
        yield from _of_the_call(choice, path, None if run.trace else straggling)
    if phases and choice.via is not Via.HANG:
        steps = (f"{phase.bottleneck} until {duration(phase.end_s)}" for phase in phases)
        yield _medium(f"The bottleneck changes during the run: {', '.join(steps)}.")
    if run.is_log:
        yield (_medium if run.window.length_s >= _SHORTEST_LOG_S else _low)(BLIND)
        if run.sensor_is("spark_event_log", "partial"):
            yield _low("Part of the log is missing, and its time reads as the driver's.")
    elif run.trace:
        yield from _of_the_trace(choice.bottleneck, run.trace, run)
    elif choice.via not in (None, Via.HANG):
        yield from _of_the_sensors(choice, attribution)
        yield from _of_the_team(run)
        yield from (Doubt(*doubt) for doubt in gpus.doubts(choice.bottleneck, run))


def _of_the_call(choice: Choice, path: Path, straggling: Straggling | None) -> Iterator[Doubt]:
    # A lead's standard error is at most one over the root of the ticks.
    wide = choice.lead * path.ticks**0.5 >= _STANDARD_ERRORS
    if (met := sum((wide, path.ticks >= _MEDIUM_TICKS, path.ticks >= _HIGH_TICKS))) < 2:
        few = "There are few samples of training. A longer run would settle it."
        yield (_medium if met else _low)(few)
    if choice.lead < _HIGH_LEAD:
        second = _SPEEDING_UP[choice.runner_up[0]]
        close = f"It is a close call: {second} would save nearly as much."
        if choice.mild:
            close = "The wait is not much longer than equal workers have on a busy machine."
        yield (_medium if choice.lead >= MEDIUM_LEAD else _low)(close)
    if path.unknown > _HIGH_LEAD:
        yield _medium(f"{percent(path.unknown)} of the time has no known cause.")
    if choice.via is Via.ROUND_TRIPS:
        yield _medium("The round trips were too short to see, and are inferred from the waits.")
    if straggling and not straggling.culprit:
        yield _medium(
            "Waits for a different worker each step are inferred, and not seen one by one."
        )


def _of_the_trace(bottleneck: Bottleneck, trace: TraceFacts, run: Run) -> Iterator[Doubt]:
    transfer, unsplit = trace.parts[TracePart.TRANSFER], trace.parts[TracePart.COLLECTIVES]
    exchanges = transfer + unsplit + trace.parts[TracePart.WAIT] >= MEDIUM_LEAD
    of_transfers = _low if bottleneck is Bottleneck.NETWORK else _medium
    if not trace.complete:
        yield _low("A trace was cut short, and what is missing reads as time without work.")
    if trace.missing_ranks:
        hides = ", so a wait for one of the others reads as transfer" if exchanges else ""
        world_size = trace.ranks + trace.missing_ranks
        yield of_transfers(f"The traces are of {trace.ranks} of {world_size} ranks{hides}.")
    elif unsplit >= MEDIUM_LEAD:
        yield (of_transfers if unsplit > transfer else _medium)(
            "Sends, receives, and collectives that only one trace has may be transfers or waits."
        )
    if exchanges and trace.mixes_groups:
        yield (_low if bottleneck is Bottleneck.STRAGGLER else of_transfers)(
            "The job has several process groups, and the trace does not say which each"
            " collective is of."
        )
    if trace.clocks_apart_s > _CLOCKS_APART_S:
        yield (_low if trace.on_one_host else _medium)(
            f"The traces' clocks are {brief(trace.clocks_apart_s)} apart. Check that they are of"
            " one run."
        )
    if bottleneck is Bottleneck.STRAGGLER and trace.waits_once:
        yield _low("Most of the wait is at one collective, and may not come again.")
    if not trace.steps:
        yield _medium("No steps are marked, so start-up may be in the figures.")
    elif trace.steps == 1:
        yield _low("The trace has one step, which may not be like the others.")
    if any(process.holdings.gpu for process in run.counted):
        yield _medium("The rules for GPUs have not been confirmed by fixes on real ones.")
    elif trace.machine_has_gpus:
        yield _low("The machine has GPUs. If the job uses them, they were not traced.")
    yield _medium(TRACE_IS_BLIND)


def _of_the_sensors(choice: Choice, attribution: Attribution) -> Iterator[Doubt]:
    run = attribution.run
    if run.sensor_is("flows", "off"):
        yield _medium("TCP state could not be read, so waits on the network were not seen.")
    if any(
        run.sensor_is(name, "off", "partial") for name in ("agent", "remote_agent", LEFT_RUNNING)
    ):
        yield _medium("Part of the run was not recorded. The verdict is of what was.")
    unseen_s = sum(
        s for cell, s in attribution.seconds.items() if cell.activity is Activity.UNKNOWN
    )
    unseen = float(ratio(unseen_s, attribution.seconds.total()))
    by_mpirun = any("OMPI_COMM_WORLD_RANK" in process.variables for process in run.counted)
    spins = (run.uses("mpi") or by_mpirun) and len(run.counted) > 1
    if unseen > 0.5 and spins and choice.bottleneck is Bottleneck.CPU:
        yield _low("MPI spins while it waits, and without stacks that reads as work.")
    elif unseen > _HIGH_LEAD:
        yield _medium(f"No stack says what the code was doing for {percent(unseen)} of the time.")
    if run.lines_reason:
        yield _medium(run.lines_reason)
    elif (lost := run.mean(lambda process: process.code.lost)) > MEDIUM_LEAD:
        yield _medium(
            f"{percent(lost)} of the stacks were lost, so lines and activities may be off."
        )
    if len(udp := run.udp_flows):
        udp_bytes = udp[udp.first_end][["sent_bytes", "received_bytes"]].to_numpy().sum()
        part = udp_bytes / (udp_bytes + run.flows.sent_bytes.sum() + 1)
        # Other verdicts rest on work that was seen, and not on what a wait was for.
        awaited = choice.bottleneck not in (Bottleneck.CPU, Bottleneck.DISK, Bottleneck.GPU)
        if udp_bytes >= _UDP_BYTES and part >= MEDIUM_LEAD:
            yield (_low if awaited else _medium)(
                f"UDP carried {size(udp_bytes)}, {percent(part)} of the traffic, and waits for it"
                " are not told apart from waits for a peer."
            )


def _of_the_team(run: Run) -> Iterator[Doubt]:
    if run.world_size > max(len(run.having(*TEAM)), 1):
        yield _medium(f"The job has {run.world_size} ranks, and not all were recorded.")
    for process in [worker for worker in run.ranks if run.decisions[worker].contested][:1]:
        yield _medium(f"The evidence is divided on whether {process.name} is a worker.")
    for node in {node.core_set: node for node in run.nodes}.values():
        if (others := run.foreign_cores(node)) > _HIGH_LEAD * node.cores:
            cores = plural(node.cores, "core")
            yield _medium(f"Other programs used {others:.1f} of {node.name}'s {cores}.")
            break
