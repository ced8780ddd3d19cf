"""Findings about what the job's own code spends its time on."""

from mlprobe.analyzers.attribute.causes import totals
from mlprobe.analyzers.findings.finding import NOTICEABLE, PLAIN, Evidence, Finding
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource
from mlprobe.units import percent

_INPUT_FIXES = {
    Resource.CPU: "Decode and augment once and cache the result, or add loaders if cores are free.",
    Resource.CPU_QUEUE: "The loaders are short of cores: add cores, or decode once and cache it.",
    Resource.DISK: "Move the data to a faster local disk, or read it in large sequential shards.",
    Resource.NETWORK: "Copy the data to a local disk first, or fetch more of it in parallel.",
    Resource.IDLE: "The supplier mostly waits: run more of them, and prefetch.",
}


def serialization_hotspot(evidence: Evidence) -> Finding | None:
    share, process = evidence.path.serialization, evidence.heaviest(activity=Activity.SERIALIZATION)
    # Every Spark task is itself deserialized, and the first ones load Spark's classes as they are.
    if (
        share < (PLAIN if evidence.run.executors else NOTICEABLE)
        or not process
        or evidence.run.is_log
    ):
        return None
    where = evidence.hottest_line(Activity.SERIALIZATION)
    return Finding(
        share,
        f"Serialization takes {percent(share)} of training{where}.",
        "Send arrays instead of many small objects, and send what does not change only once.",
        process.node,
    )


def slow_input(evidence: Evidence) -> Finding | None:
    process = evidence.heaviest(bottleneck=Bottleneck.INPUT)
    if evidence.path.input < NOTICEABLE or not process:
        return None
    needs = totals(evidence.causes.where(bottleneck=Bottleneck.INPUT), "resource")
    return Finding(
        evidence.path.input,
        f"{process.name} waits for its data{evidence.hottest_line(Activity.INPUT)}.",
        _INPUT_FIXES[max(_INPUT_FIXES, key=needs.__getitem__)],
        process.node,
    )


def checkpoint_stall(evidence: Evidence) -> Finding | None:
    if not (process := evidence.heaviest(activity=Activity.CHECKPOINT)):
        return None
    return Finding(
        evidence.causes.share(activity=Activity.CHECKPOINT),
        f"Training stops while {process.name} saves{evidence.hottest_line(Activity.CHECKPOINT)}.",
        "Save less often, in the background, or a shard from each rank.",
        process.node,
    )


def gc_pauses(evidence: Evidence) -> Finding | None:
    run, charged = evidence.run, evidence.causes.share(activity=Activity.GC)
    if (share := max(charged, run.mean(lambda process: process.kernel.collecting))) < NOTICEABLE:
        return None
    most = max(run.counted, key=lambda worker: run.rate(worker.kernel.collecting))
    process = evidence.heaviest(activity=Activity.GC) or most
    elsewhere = " Most is counted under the serialization that sets it off." * (share > 2 * charged)
    return Finding(
        share,
        f"Garbage collection takes {percent(share)} of training, most of all in {process.name}."
        + elsewhere,
        "Call gc.freeze() after set-up, or gc.disable() and collect on all ranks at the same step.",
        process.node,
    )


def gil_contention(evidence: Evidence) -> Finding | None:
    run, ledgers = evidence.run, evidence.attribution.ledgers
    if (share := run.mean(lambda process: ledgers[process].behind_gil)) < NOTICEABLE:
        return None
    process = max(run.counted, key=lambda worker: run.rate(ledgers[worker].behind_gil))
    rivals = (
        f", most of all the one in {n}" for n, _ in process.code.helpers_s.most_common(1) if n
    )
    return Finding(
        share,
        f"The training thread of {process.name} waits for the GIL while other Python threads"
        f" run{''.join(rivals)}.",
        "Move that work to a process of its own, or make the thread sleep between rounds.",
        process.node,
    )
