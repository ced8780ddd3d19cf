"""The sizes of messages, by protocol and power of ten."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from mlprobe.analyzers.grid import ratio
from mlprobe.units import percent, plural, size

_SMALLEST_LIMIT = 100


def message_table(rows: Iterable[tuple[str, int, int, int]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["protocol", "up_to_bytes", "count", "bytes"])
    table = table.astype(dict.fromkeys(table.columns[1:], "int64"))
    return table.groupby(["protocol", "up_to_bytes"], as_index=False).sum()


def size_range(up_to_bytes: int) -> str:
    low, high = (size(n).replace(".0", "") for n in (up_to_bytes // 10, up_to_bytes))
    return f"up to {high}" if up_to_bytes <= _SMALLEST_LIMIT else f"{low} to {high}"


def with_shares(messages: pd.DataFrame) -> pd.DataFrame:
    """Shares are within a protocol, since the two may have been sampled differently."""
    whole = messages.groupby("protocol")[["count", "bytes"]].transform("sum")
    return messages.assign(
        sizes=messages.up_to_bytes.map(size_range),
        count_share=ratio(messages["count"], whole["count"]),
        bytes_share=ratio(messages["bytes"], whole["bytes"]),
    )


def message_lines(messages: pd.DataFrame) -> list[str]:
    """For each protocol, the commonest size, and the one that carries most if that is another."""
    lines = []
    for protocol, table in with_shares(messages).groupby("protocol"):
        rows: list[dict[Any, Any]] = table.to_dict("records")
        common, heavy = (max(rows, key=lambda row, k=key: row[k]) for key in ("count", "bytes"))  # type: ignore[misc]
        noun = "TCP message" if protocol == "tcp" else "UDP datagram"
        line = (
            f"{plural(int(table['count'].sum()), noun)}:"
            f" {percent(common['count_share'])} are {common['sizes']}"
        )
        if heavy is not common:
            line += f"; {heavy['sizes']} has {percent(heavy['bytes_share'])} of bytes"
        lines.append(f"{line}.")
    return lines
