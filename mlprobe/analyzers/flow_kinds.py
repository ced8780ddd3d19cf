"""What each flow carries: `shuffle`, `parameter_exchange`, `control`, or nothing known."""

import pandas as pd

from mlprobe.analyzers.model import Process
from mlprobe.analyzers.spark.tasks import aggregating

# Heartbeats, rendezvous and task descriptions stay far below the flows that carry the data.
_CONTROL_SHARE = 0.02
_CONTROL_BYTES = 100_000
_TEAM = ("worker", "server", "driver")


def flow_kinds(flows: pd.DataFrame, tasks: pd.DataFrame) -> list[str | None]:
    moved = flows.sent_bytes + flows.received_bytes
    small = moved < max(
        _CONTROL_BYTES, _CONTROL_SHARE * moved[flows.twin >= 0].to_numpy().max(initial=0)
    )
    fetched = tasks.remote_read_bytes
    shuffles = not len(tasks) or fetched[~aggregating(tasks)].sum() > fetched.sum() / 2
    return [
        _kind(user, peer, is_small, shuffles)
        for user, peer, is_small in zip(flows.user, flows.peer, small, strict=True)
    ]


def _kind(
    user: Process | None, peer: Process | None, small: bool, spark_shuffles: bool
) -> str | None:
    if not user or not peer or user.part_of or peer.part_of:
        return None
    if user.role not in _TEAM or peer.role not in _TEAM:
        return None if "loader" in (user.role, peer.role) else "control"
    if user.jvm and peer.jvm and user.role == peer.role == "worker" and spark_shuffles:
        return "shuffle"
    # A PySpark script only tells its own JVM what to do.
    if small or (
        user.node == peer.node and (user.hints["spark_driver"] or peer.hints["spark_driver"])
    ):
        return "control"
    shuffling, exchanging = (
        sum(end.time(lambda cell, name=name: cell.activity == name).sum() for end in (user, peer))  # type: ignore[misc]
        for name in ("shuffle", "parameter_exchange")
    )
    return "shuffle" if shuffling > exchanging and not user.jvm else "parameter_exchange"
