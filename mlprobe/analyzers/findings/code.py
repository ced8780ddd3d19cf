"""Findings about what the job's own code spends its time on."""

from mlprobe.analyzers.findings.finding import Evidence, Finding
from mlprobe.units import percent

# Some serialization and some loading are part of any healthy job.
_NOTICEABLE = 0.1
# Every Spark task is itself deserialized, and the first ones load Spark's classes as they are.
_NOTICEABLE_IN_SPARK = 0.2
_INPUT_FIXES = {
    "cpu": "Add loader workers (num_workers), or decode and augment once and cache the result.",
    "cpu_queue": "The loaders are short of cores: add some, or decode once and cache the result.",
    "disk": "Move the data to a faster local disk, or read it in large sequential shards.",
    "network": "Copy the data to a local disk first, or fetch more of it in parallel.",
}


def serialization_hotspot(evidence: Evidence) -> Finding | None:
    process = evidence.heaviest(activity="serialization")
    least = _NOTICEABLE_IN_SPARK if len(evidence.run.tasks) else _NOTICEABLE
    if evidence.path.serialization < least or not process:
        return None
    fix = "Send arrays instead of many small objects, and send what does not change only once."
    if process.jvm or process.hints["spark_driver"]:
        fix = "Use DataFrames with built-in or Arrow functions. For RDDs, use arrays, and Kryo."
    return Finding(
        evidence.path.serialization,
        f"Serialization takes {percent(evidence.path.serialization)} of"
        f" training{evidence.hottest_line('serialization')}.",
        fix,
        process.node,
    )


def slow_input(evidence: Evidence) -> Finding | None:
    process = evidence.heaviest(bottleneck="input")
    if evidence.path.input < _NOTICEABLE or not process:
        return None
    resource = max(
        (*_INPUT_FIXES, "idle"),
        key=lambda name: evidence.run.causes.share(bottleneck="input", resource=name),
    )
    return Finding(
        evidence.path.input,
        f"{process.name} waits for its data{evidence.hottest_line('input')}.",
        _INPUT_FIXES.get(resource, "The supplier mostly waits: run more of them, and prefetch."),
        process.node,
    )


def checkpoint_stall(evidence: Evidence) -> Finding | None:
    if not (process := evidence.heaviest(activity="checkpoint")):
        return None
    return Finding(
        evidence.run.causes.share(activity="checkpoint"),
        f"Training stops while {process.name} saves{evidence.hottest_line('checkpoint')}.",
        "Save less often, in the background, or a shard from each rank"
        " (torch.distributed.checkpoint.async_save).",
        process.node,
    )


def gc_pauses(evidence: Evidence) -> Finding | None:
    run = evidence.run
    process = max(run.counted, key=lambda worker: evidence.rate(worker, "gc"))
    process = evidence.heaviest(activity="gc") or process
    share = max(run.causes.share(activity="gc"), run.mean({p: p.series["gc"] for p in run.counted}))
    fix = (
        "Call gc.freeze() after set-up, or gc.disable() and collect on all ranks at the same step."
    )
    if process.jvm:
        fix = "Give the JVM more heap, or keep fewer objects: cache serialized, or use DataFrames."
    message = (
        f"Garbage collection takes {percent(share)} of training, most of all in {process.name}."
    )
    if share > 2 * run.causes.share(activity="gc"):
        message += " Most is counted under the serialization that sets it off."
    return Finding(share, message, fix, process.node) if share >= _NOTICEABLE else None


def gil_contention(evidence: Evidence) -> Finding | None:
    run = evidence.run
    share = run.mean({process: process.series["behind_gil"] for process in run.counted})
    if share < _NOTICEABLE:
        return None
    process = max(run.counted, key=lambda worker: evidence.rate(worker, "behind_gil"))
    rival = f", most of all the one in {process.busiest_helper}" if process.busiest_helper else ""
    return Finding(
        share,
        f"The training thread of {process.name} waits for the GIL while other Python threads"
        f" run{rival}.",
        "Move that work to a process of its own, or make the thread sleep between rounds.",
        process.node,
    )
