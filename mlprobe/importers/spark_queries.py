"""Spark's SQL queries: who started each, and which of its operators ran in a stage."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from mlprobe.importers.spark_calls import Call, call_of

STARTED = "org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionStart"
REPLANNED = "org.apache.spark.sql.execution.ui.SparkListenerSQLAdaptiveExecutionUpdate"
# A stage may run after its query has ended, as with `DataFrame.rdd`. So the latest are kept.
_MOST_REMEMBERED = 100_000
# The rest of an operator's name may be a table, or a whole query with its literals.
_OPERATOR = re.compile(r"(?:Execute )?((?:\w*Scan )?[A-Za-z]\w*)")
# These only hold other operators, or hand rows on.
_WRAPPER = re.compile(
    r"WholeStageCodegen|InputAdapter|AdaptiveSparkPlan|\w*ColumnarToRow|\w*QueryStage"
    r"|\w*ShuffleRead(er)?|mapPartitions\w*Internal"
)
# These are read whole, whichever columns a query wants.
_ROW_FORMATS = ("csv", "json", "text", "xml", "avro")


class _Metric(msgspec.Struct, rename="camel", gc=False):
    accumulator_id: int
    name: str = ""


class _Files(msgspec.Struct, rename="pascal", gc=False, frozen=True):
    location: str = ""
    format: str = ""
    read_schema: str = ""
    partition_filters: str = ""


class _Node(msgspec.Struct, rename="camel"):
    node_name: str = ""
    children: "list[_Node]" = []
    metadata: _Files = _Files()
    metrics: list[_Metric] = []


class _Query(msgspec.Struct, rename="camel"):
    execution_id: int
    description: str = ""
    details: str | None = None  # only when it starts
    spark_plan_info: _Node | None = None


class Accumulable(msgspec.Struct, gc=False, frozen=True):
    """A stage lists the metrics that its tasks added to."""

    id: int = msgspec.field(name="ID", default=-1)
    value: Any = msgspec.field(name="Value", default=None)


class _Operator(NamedTuple):
    order: int  # rows flow from lower to higher
    name: str
    files: _Files
    timer: int | None  # the metric that times a scan


class Plan(NamedTuple):
    """A stage's part of a query."""

    operators: list[str]
    input: int  # the same for stages that scan the same columns of the same files, or -1
    input_name: str
    scan_ms: int  # or -1, since Spark times only the scans of columnar files


_decode = msgspec.json.Decoder(_Query).decode


class Queries:
    def __init__(self) -> None:
        self.calls: OrderedDict[int, Call] = OrderedDict()
        self._operators: OrderedDict[int, _Operator] = OrderedDict()  # by each of their metrics
        self._inputs: dict[int, int] = {}

    def feed(self, line: bytes) -> None:
        query = _decode(line)
        if query.details is not None:
            self.calls[query.execution_id] = call_of(query.description, query.details)
        for order, node in enumerate(reversed(list(_from_root(query.spark_plan_info)))):
            timers = (one.accumulator_id for one in node.metrics if one.name == "scan time")
            operator = _Operator(order, node.node_name, node.metadata, next(timers, None))
            self._operators.update((one.accumulator_id, operator) for one in node.metrics)
        for latest in (self.calls, self._operators):
            while len(latest) > _MOST_REMEMBERED:
                latest.popitem(last=False)

    def plan(self, metrics: Iterable[Accumulable], scopes: list[str]) -> Plan:
        """Where no query is known, `scopes` serve: the calls that made the stage's RDDs."""
        values = {metric.id: metric.value for metric in metrics}
        ran = sorted(
            {self._operators[metric] for metric in values if metric in self._operators},
            key=lambda operator: (operator.order, operator.name),
        )
        operators = _short_names(one.name for one in ran) or _short_names(scopes)
        scans = [operator for operator in ran if operator.files.location]
        if not scans:
            return Plan(operators, -1, "", -1)
        what = hash(frozenset(_what_is_read(scan.files) for scan in scans))
        times = [str(values.get(scan.timer or -1)) for scan in scans]
        return Plan(
            operators,
            self._inputs.setdefault(what, len(self._inputs)),
            _last_name(scans[0].files.location),
            sum(map(int, times)) if all(re.fullmatch(r"\d{1,15}", one) for one in times) else -1,
        )


def _from_root(root: _Node | None) -> Iterator[_Node]:
    waiting = [root] if root else []
    while waiting:
        yield (node := waiting.pop())
        waiting += node.children


def _short_names(names: Iterable[str]) -> list[str]:
    short = (found[1] for name in names if (found := _OPERATOR.match(name)))
    return list(dict.fromkeys(name for name in short if not _WRAPPER.fullmatch(name)))


def _what_is_read(files: _Files) -> tuple[str, ...]:
    columns = "" if files.format.lower() in _ROW_FORMATS else files.read_schema
    # Each query numbers its columns anew, as in `day#12`.
    return files.location, columns, re.sub(r"#\d+", "", files.partition_filters)


def _last_name(location: str) -> str:
    """Of one path, as in `InMemoryFileIndex(1 paths)[s3://data/sales]`, if it is whole."""
    found = re.fullmatch(r"[^,]*/([^/,]+)/?\]", location[-1000:])
    return found[1] if found and not found[1].endswith("...") else ""
