"""The few of Spark's settings that are kept. The others can hold credentials."""

import json
import re

import msgspec

# MlprobeListener.java has the same list.
KEPT = (
    "spark.default.parallelism",
    "spark.driver.memory",
    "spark.executor.cores",
    "spark.executor.memory",
    "spark.memory.fraction",
    "spark.serializer",
    "spark.sql.adaptive.enabled",
    "spark.sql.shuffle.partitions",
    "spark.task.cpus",
)
QUERY, ROOT_QUERY = "spark.sql.execution.id", "spark.sql.execution.root.id"
_KEYS = {key.replace(".", "_"): key for key in (*KEPT, QUERY, ROOT_QUERY)}
_Properties = msgspec.defstruct(
    "_Properties", [(field, object, None) for field in _KEYS], rename=_KEYS
)
# It skips the other keys unread.
_decode = msgspec.json.Decoder(_Properties | None).decode


def read_properties(raw: msgspec.Raw) -> dict[str, str]:
    """Those of the kept settings that are set, and the query that a job or a stage serves."""
    properties = _decode(raw) if len(raw) else None
    values = {key: getattr(properties, field, None) for field, key in _KEYS.items()}
    return {key: value for key, value in values.items() if isinstance(value, str)}


def as_json(value: str) -> str:
    """Spark holds numbers and flags as text."""
    text = value.strip()
    if re.fullmatch(r"-?\d{1,9}", text):
        return json.dumps(int(text))
    if re.fullmatch(r"\d{0,9}\.\d{1,9}", text):
        return json.dumps(float(text))
    return text.lower() if text.lower() in ("true", "false") else json.dumps(text)
