"""The cores, memory and bandwidth that a finished run left unused."""

import math
from typing import Any

import pandas as pd

from mlprobe.analyzers.summary import Analysis, Summary
from mlprobe.analyzers.tables.catalog import table_of
from mlprobe.analyzers.vocabulary import Resource
from mlprobe.errors import MlprobeError
from mlprobe.predict.recorded import cores_of
from mlprobe.units import bit_rate, percent, plural, size

Advice = dict[str, Any]

# What a smaller machine should have, as a multiple of what was used.
_HEADROOM = 1.25
# Machine types come in steps of two, so a smaller saving than this cannot be bought.
_WORTH_SHRINKING = 0.75
# Workers that wait for a core for this share of their time are short of cores, whatever lies idle.
_QUEUEING = 0.1
# A slower link is advised if it would lengthen training by less than this.
_HARMLESS = 0.05
_BURST = 0.95  # the quantile of the bins that counts as the peak
_SHORTEST_S = 2.0


def advice_on_size(analysis: Analysis) -> list[Advice]:
    """One row for each resource, about the node that used most of it."""
    summary, usage = analysis.summary, table_of(analysis, "usage")
    start_s, end_s = summary.training.start_s or 0, summary.training.end_s or 0
    usage = usage[((usage.start_s + usage.end_s) / 2).between(start_s, end_s)]
    if (summary.training_s or 0) < _SHORTEST_S or usage.empty:
        raise MlprobeError(
            f"the run trained for under {_SHORTEST_S:g} s, too short to say what it needs."
        )
    nodes = table_of(analysis, "nodes").set_index("node")
    return [_cores(summary, usage, nodes), _memory(summary, nodes), _bandwidth(summary, usage)]


def _row(resource: str, message: str, node: str | None = None, **figures: float | None) -> Advice:
    keys = ("available", "used", "enough", "unused_share")
    known = {key: round(float(value), 4) for key, value in figures.items() if value is not None}
    return {"resource": resource, "node": node, **dict.fromkeys(keys), **known, "message": message}


def _cores(summary: Summary, usage: pd.DataFrame, nodes: pd.DataFrame) -> Advice:
    step_s = (usage.end_s - usage.start_s).max()
    rates = (usage.cpu_s / step_s).groupby(usage.node)
    limits = cores_of(nodes).where(lambda cores: cores > 0)
    if (fullness := (rates.mean() / limits).dropna()).empty:
        return _row("cores", "The recording does not say how many cores the nodes have.")
    node = str(fullness.idxmax())
    available = limits[node]
    used = min(rates.mean()[node], available)
    # Steps are shorter than bins, so a job that waits half the time needs twice its mean.
    resources = summary.resources
    working = resources[Resource.CPU] + resources[Resource.CPU_QUEUE] + resources[Resource.GPU]
    peak = max(rates.quantile(_BURST)[node], used / working if working > 0.05 else 0)
    enough: float | None = max(math.ceil(peak * _HEADROOM), 1)
    if resources[Resource.CPU_QUEUE] > _QUEUEING:
        enough = None
        advice = (
            f"Workers waited for a core {percent(resources[Resource.CPU_QUEUE])} of the time, so "
            + (
                "more cores would help."
                if used > _WORTH_SHRINKING * available
                else "do not take any away. `mlprobe report` says what kept them waiting."
            )
        )
    elif enough and enough <= _WORTH_SHRINKING * available:
        advice = f"{plural(int(enough), 'core')} would do."
    else:
        enough, advice = None, "Keep them: its busy moments need about that many."
    return _row(
        "cores",
        f"Training used {used:.2f} of {available:g} on average. {advice}",
        node,
        available=available,
        used=used,
        enough=enough,
        unused_share=1 - used / available,
    )


def _memory(summary: Summary, nodes: pd.DataFrame) -> Advice:
    if not summary.memory:
        return _row("memory", "The recording does not say how much memory the job held.")
    worst = summary.memory_worst_first[0]
    available, used = worst.limit_bytes, worst.peak_bytes
    if not worst.shared_once:  # the pages that forks copied are unknown, so count them all
        used = max(used, int(nodes.peak_rss_bytes.fillna(0)[worst.node]))
    used = min(used, available)
    gibibytes = 2 ** math.ceil(math.log2(max(used * _HEADROOM / 2**30, 1)))
    enough = None
    if worst.oom_kill:
        advice = "It ran out, so it needs more."
    elif worst.full_in_s is not None:
        advice = "It was still growing, so a longer run needs more."
    elif gibibytes * 2**30 <= _WORTH_SHRINKING * available:
        enough = gibibytes * 2**30
        advice = f"{gibibytes} GiB would do, plus room for files that it rereads."
    else:
        advice = "Keep it."
    return _row(
        "memory",
        f"The job held at most {size(used)} of {size(available)}. {advice}",
        worst.node,
        available=available,
        used=used,
        enough=enough,
        unused_share=1 - used / available,
    )


def _bandwidth(summary: Summary, usage: pd.DataFrame) -> Advice:
    """A virtual interface does not know its speed, so this goes by how long the wire was busy."""
    halved = next(r for r in summary.what_if if (r.change, r.factor) == ("bandwidth", 0.5))
    if halved.saved_share is None:
        return _row("bandwidth", f"Not known. {halved.reason}")
    moved = usage.groupby("node")[["sent_bytes", "received_bytes"]].sum().max(axis=1)
    if not moved.max() and len(moved) > 1:
        return _row("bandwidth", "Not known. If the nodes exchange anything, it is not over TCP.")
    if not moved.max():
        message = "No TCP traffic left the node during training."
        return _row("bandwidth", message, used=0, unused_share=1)
    rate = moved.max() / (usage.end_s.max() - usage.start_s.min())
    busy = min(summary.resources[Resource.NETWORK] + (summary.overlap or 0), 1)
    longer = -halved.saved_share
    if summary.verdict.bottleneck == "network":
        advice = "The network holds the job back, so do not take a slower one."
    elif longer < _HARMLESS:
        advice = f"Half the bandwidth would do: it would add {percent(max(longer, 0))} to training."
    else:
        advice = f"Keep it: half the bandwidth would add {percent(longer)} to training."
    return _row(
        "bandwidth",
        f"The job moved {bit_rate(rate)} on average, and the wire was empty {percent(1 - busy)} of"
        f" the time. {advice}",
        str(moved.idxmax()),
        used=rate,
        unused_share=1 - busy,
    )
