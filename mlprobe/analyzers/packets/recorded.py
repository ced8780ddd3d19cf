"""Adds what the packet sensor saw to a run's analysis: UDP flows, message sizes and drops."""

from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.analysis import Analysis
from mlprobe.analyzers.catalog import table_of
from mlprobe.analyzers.packets.messages import message_table
from mlprobe.analyzers.summary import records
from mlprobe.analyzers.wire import address_of, is_loopback
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.reader import read_tables
from mlprobe.units import percent, size

_TABLES = ("datagrams", "messages", "packets")
_BYTES = ["sent_bytes", "received_bytes"]
_FLOW_KEYS = ["node", "pid", "local", "remote", *_BYTES, "kind", "protocol"]
# With this much of the traffic and this many bytes, UDP is the job's own and no name lookup.
_UDP_SHARE, _UDP_BYTES = 0.1, 100_000
# These verdicts rest on work that was seen. The rest rest on what a wait was for.
_UNAFFECTED = ("cpu", "disk", "gpu", "unknown")


def add_packets(analysis: Analysis, files: list[ChunkFile]) -> None:
    summary = analysis.summary
    summary["packets"] = None
    summary["flows"] = [flow | {"protocol": "tcp"} for flow in summary["flows"]]
    tcp = analysis.tables["flows"] = table_of(analysis, "flows").assign(protocol="tcp")
    nodes = {
        s["node"] for s in summary["sensors"] if s["name"] == "packets" and s["state"] != "off"
    }
    ahead_s = {clock["node"]: clock["ahead_s"] for clock in summary["clocks"]}
    if not (read := [_read(file, ahead_s) for file in files if file.header.node in nodes]):
        return
    datagrams, sizes, totals = (pd.concat([one[name] for one in read]) for name in _TABLES)
    messages = message_table(
        sizes[["protocol", "up_to_bytes", "count", "bytes"]].to_numpy().tolist()
    )
    analysis.tables["messages"] = messages
    last = totals.groupby("file")[["read", "dropped"]].max().sum()
    summary["packets"] = {
        "count": int(last["read"]),
        "dropped": int(last["dropped"]),
        "messages": records(messages),
    }
    if datagrams.empty:
        return

    addresses = {file.header.node: file.header.addresses for file in files}
    udp = _udp_flows(datagrams, addresses)
    flows = pd.concat([tcp, udp] if len(tcp) else [udp], ignore_index=True)
    order = flows[_BYTES].sum(axis=1).sort_values(ascending=False, kind="stable").index
    flows = flows.reindex(columns=tcp.columns).loc[order].reset_index(drop=True)
    analysis.tables["flows"] = flows.astype({"retransmits": "Int64"})
    summary["flows"] = records(flows[_FLOW_KEYS])
    _add_to_usage(analysis, datagrams.merge(udp[["node", "local", "remote", "loopback"]]))
    _qualify_verdict(summary["verdict"], flows[flows.first_end.astype(bool)])


def _read(file: ChunkFile, ahead_s: dict[str, float]) -> dict[str, pd.DataFrame]:
    """`at` is Unix time, by the clock that the nodes were lined up on."""
    recording, node = read_tables(file, _TABLES), file.header.node
    began = file.header.started_at - ahead_s.get(node, 0)
    about = {"file": str(file.path), "node": node}
    return {
        name: recording[name].assign(**about, at=began + recording[name].t_us / 1e6)
        for name in _TABLES
    }


def _udp_flows(datagrams: pd.DataFrame, addresses: dict[str, list[str]]) -> pd.DataFrame:
    how = {"pid": "first"} | dict.fromkeys(_BYTES, "sum")
    flows = datagrams.groupby(["node", "local", "remote"], as_index=False).agg(how)
    ends = flows[["node", "local", "remote"]].to_numpy()
    loopback = [is_loopback(local, remote, addresses[node]) for node, local, remote in ends]
    keys = [
        (node if within else "", local, remote)
        for (node, local, remote), within in zip(ends, loopback, strict=True)
    ]
    rows = {key: row for row, key in enumerate(keys)}
    twins = [rows.get((scope, remote, local)) for scope, local, remote in keys]
    node_at = {address: node for node, own in addresses.items() for address in own}
    return flows.astype({"pid": "Int64"}).assign(
        kind=None,
        protocol="udp",
        loopback=loopback,
        peer_node=flows.node.where(np.array(loopback), flows.remote.map(address_of).map(node_at)),
        first_end=[twin is None or twin >= row for row, twin in enumerate(twins)],
    )


def _add_to_usage(analysis: Analysis, datagrams: pd.DataFrame) -> None:
    """Each row's bytes are spread over the second that led up to it."""
    usage = analysis.tables["usage"]
    origin = datetime.fromisoformat(analysis.summary["started_at"]).timestamp()
    for (node, loopback), rows in datagrams.groupby(["node", "loopback"]):
        own = usage.node == node
        edges_s = np.append(usage.start_s[own], usage.end_s[own].max())
        by_time = rows.groupby("at")[_BYTES].sum()
        ends_s = (by_time.index.to_numpy() - origin).clip(1e-6, edges_s[-1])
        starts_s = np.maximum(ends_s - 1, np.append(0, ends_s[:-1]))
        times_s = np.column_stack([starts_s, ends_s]).ravel()
        columns = {"loopback_bytes": "sent_bytes"} if loopback else {c: c for c in _BYTES}
        for column, source in columns.items():
            totals = np.repeat(np.append(0, by_time[source].cumsum()), 2)[1:-1]
            usage.loc[own, column] += np.diff(np.interp(edges_s, times_s, totals))


def _qualify_verdict(verdict: dict[str, Any], flows: pd.DataFrame) -> None:
    moved = flows[_BYTES].sum(axis=1)
    udp_bytes = moved[flows.protocol == "udp"].sum()
    if udp_bytes < max(_UDP_SHARE * moved.sum(), _UDP_BYTES):
        return
    verdict["evidence"].append(
        f"UDP carried {size(udp_bytes)}, or {percent(udp_bytes / moved.sum())} of the traffic."
        " Waits for it are not told apart from waits for a peer."
    )
    if verdict["bottleneck"] not in _UNAFFECTED:
        verdict["confidence"] = "low"
