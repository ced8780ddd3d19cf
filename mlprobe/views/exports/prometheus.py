"""A running job in Prometheus's text format. docs/prometheus.md describes the metrics."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from mlprobe.analyzers.live.totals import Totals
from mlprobe.errors import printable

if TYPE_CHECKING:  # a node that only records has no pandas
    from mlprobe.analyzers.summary import Summary

_PREFIX = "mlprobe_"
# A name that ends in _total is a counter, and any other a gauge. node_exporter drops a metric whose
# help differs between two files, so two releases must word these alike.
METRICS = {
    "running": "1 while the job runs, and 0 once it has ended.",
    "exit_code": "How the job ended. Negative for a signal.",
    "updated_timestamp_seconds": "When these figures were written.",
    "cpu_seconds_total": "CPU time of the job's processes.",
    "sent_bytes_total": "TCP payload that the job has sent.",
    "received_bytes_total": "TCP payload that the job has received.",
    "memory_used_bytes": "Memory in use by everything under the job's limit.",
    "memory_limit_bytes": "The tightest limit on the job's memory.",
    "memory_peak_used_bytes": "The most that has been in use under the job's limit.",
    "memory_job_bytes": "The most that the job itself held in the latest minute.",
    "step_median_seconds": "The median time of a step in the latest minute.",
    "step_p95_seconds": "The 95th percentile of the time of a step in the latest minute.",
    "steps_per_second": "Steps that a worker made each second in the latest minute.",
    "steps_done": "Steps since the loop began.",
    "steps_planned": "Steps that the loop will make in all.",
    "hung": "1 while the job's ranks wait for each other and nothing moves, and 0 otherwise.",
    "resource_ratio": "Share of the workers' latest minute, by what they needed in order to go on.",
    "activity_ratio": "Share of the workers' latest minute, by what their code was doing.",
}
# Another writer's lines stay this long after its last update: while it runs, for a good many of its
# updates, and once it has ended, for a good many scrapes.
RUNNING_KEPT_S, ENDED_KEPT_S = 60.0, 600.0
_TEXT = r'"(?:[^"\\]|\\.)*"'
_LINE = re.compile(
    rf'{_PREFIX}(?P<metric>\w+)\{{(?P<writer>run={_TEXT},node={_TEXT},pid="\d+")'
    rf"(?:,\w+={_TEXT})*\}} (?P<value>-?\d+(?:\.\d+)?(?:e[+-]\d+)?)"
)


class Sample(NamedTuple):
    metric: str
    value: float
    labels: dict[str, str] = {}  # noqa: RUF012, as nobody changes it
    node: str | None = None  # if it is not the writer's own


def of_totals(totals: Totals, is_current: bool) -> Iterator[Sample]:
    """Totals stay true when a recording has stopped. A reading of memory does not."""
    yield Sample("cpu_seconds_total", totals.cpu_s)
    for loopback, link in enumerate(("network", "loopback")):
        yield Sample("sent_bytes_total", totals.sent_bytes[loopback], {"link": link})
        yield Sample("received_bytes_total", totals.received_bytes[loopback], {"link": link})
    memory = {
        "memory_used_bytes": totals.used_bytes if is_current else None,
        "memory_limit_bytes": totals.limit_bytes if is_current else None,
        "memory_peak_used_bytes": totals.peak_used_bytes,
    }
    yield from (Sample(name, value) for name, value in memory.items() if value is not None)


def of_summary(summary: "Summary") -> Iterator[Sample]:
    for memory in summary.memory:
        yield Sample("memory_job_bytes", memory.peak_bytes, node=memory.node)
    if steps := summary.steps:
        figures = {
            "step_median_seconds": steps.median_s,
            "step_p95_seconds": steps.p95_s,
            "steps_per_second": steps.per_s,
            "steps_done": steps.done,
            "steps_planned": steps.total,
        }
        yield from (Sample(name, value) for name, value in figures.items() if value is not None)
    if summary.workers:
        yield Sample("hung", any(finding.kind == "hang" for finding in summary.findings))
        for axis, shares in (("resource", summary.resources), ("activity", summary.activities)):
            for key, share in shares.items():
                yield Sample(f"{axis}_ratio", share, {axis: str(key)})


def labels(**values: object) -> str:
    """The format has escapes for backslashes and quotes. Line ends are spelled out before that."""
    spelled = {name: printable(str(value)) for name, value in values.items()}
    escaped = {name: re.sub(r'["\\]', r"\\\g<0>", text) for name, text in spelled.items()}
    return ",".join(f'{name}="{text}"' for name, text in escaped.items())


def line(writer: str, sample: Sample) -> str:
    """`writer` holds the labels `run`, `node` and `pid`, in that order, and maybe more."""
    every = ",".join(filter(None, [writer, labels(**sample.labels)]))
    return f"{_PREFIX}{sample.metric}{{{every}}} {sample.value:.15g}"


def is_ours(text: str) -> bool:
    starts = (_PREFIX, f"# HELP {_PREFIX}", f"# TYPE {_PREFIX}")
    return all(row.startswith(starts) for row in text.split("\n") if row.strip())


def merged(before: str, own: list[str], withdrawn: list[str], now: float) -> str:
    """The file anew: our `own` lines, and the recent ones of other writers."""
    ours, gone, old = (_parsed(rows) for rows in (own, withdrawn, before.split("\n")))
    values = {(row["writer"], row["metric"]): float(row["value"]) for row in old}
    replaced = {row["writer"] for row in (*ours, *gone)}

    def stays(writer: str) -> bool:
        kept_s = RUNNING_KEPT_S if values.get((writer, "running")) else ENDED_KEPT_S
        age_s = now - values.get((writer, "updated_timestamp_seconds"), 0)
        return writer not in replaced and age_s < kept_s

    rows = [*(row for row in old if stays(row["writer"])), *ours]
    text = ""
    for metric, meaning in METRICS.items():
        if own_rows := sorted(row[0] for row in rows if row["metric"] == metric):
            kind = "counter" if metric.endswith("_total") else "gauge"
            text += f"# HELP {_PREFIX}{metric} {meaning}\n# TYPE {_PREFIX}{metric} {kind}\n"
            text += "\n".join(own_rows) + "\n"
    return text


def _parsed(rows: list[str]) -> list[re.Match[str]]:
    return [match for row in rows if (match := _LINE.fullmatch(row))]
