"""Pairs the two ends of each flow, and settles when each process had bytes on the way."""

import numpy as np
import pandas as pd

from mlprobe.analyzers import wire
from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.model import Node, Process, State

_FIGURES = ("sent_bytes", "received_bytes", "messages", "inbound_s")


def merge_flows(nodes: list[Node]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All nodes' flows in one table, and their bins. `twin` is the other end's row, or -1."""
    firsts = np.cumsum([0, *(len(node.flows) for node in nodes)])
    flows = pd.concat(
        [node.flows.assign(agent=agent) for agent, node in enumerate(nodes)], ignore_index=True
    )
    bins = pd.concat(
        [
            n.flow_bins.assign(flow=n.flow_bins.flow + first)
            for n, first in zip(nodes, firsts, strict=False)
        ]
    )
    # Ports are reused, so the nth connection between two endpoints pairs with the nth.
    flows["nth"] = flows.groupby(["agent", "namespace", "local", "remote"]).cumcount()
    flows["scope"] = flows.node.where(flows.loopback.astype(bool), "")
    # Two agents on one host both hear of a socket that closed with no owner.
    by_certainty = flows.loc[flows.owner.isna().sort_values(kind="stable").index]
    flows = by_certainty.drop_duplicates(["node", "local", "remote", "nth"]).sort_index()

    keys = list(zip(flows.scope, flows.local, flows.remote, flows.nth, strict=True))
    rows = dict(zip(keys, flows.index, strict=True))
    flows["twin"] = np.array([rows.get((s, far, near, n), -1) for s, near, far, n in keys], int)
    twins = flows.reindex(flows.twin).set_axis(flows.index)
    flows["peer"] = twins.user.astype(object).where(twins.user.notna(), None)
    flows["peer_node"] = twins.node
    # The receiver's count may include the FIN, and the sender's never does.
    off_by_one = (flows.received_bytes - twins.sent_bytes).abs() == 1
    flows.loc[off_by_one, "received_bytes"] = twins.sent_bytes[off_by_one].astype(np.int64)
    return flows, bins[bins.flow.isin(flows.index)].reset_index(drop=True)


def add_traffic(
    processes: list[Process], flows: pd.DataFrame, bins: pd.DataFrame, grid: Grid
) -> None:
    """Give each process its peers and its traffic series, and resolve its INBOUND states."""
    columns = ["user", "peer", "accepted", *_FIGURES[:2]]
    for user, peer, accepted, sent, received in flows[columns].to_numpy():
        if user:
            user.moved_by_accepted[bool(accepted)] += sent + received
            if peer and peer is not user:
                user.peers[peer] += sent + received

    code_of = {process: code for code, process in enumerate(processes)}
    about = flows.index.get_indexer(pd.Index(bins.flow))
    users, peers = (
        np.array([code_of.get(process, -1) for process in flows[end]], int)[about]
        for end in ("user", "peer")
    )
    rows = bins.assign(
        recorded=(flows.twin >= 0).to_numpy()[about],
        loopback=flows.loopback.to_numpy(dtype=bool)[about],
    )
    own_rows, sent_to = rows.groupby(users).indices, rows.groupby(peers).indices
    for code, process in enumerate(processes):
        own = rows.take(np.asarray(own_rows.get(code, []), int))
        inside, outside = own[own.recorded], own[~own.recorded]
        process.series |= {column: _sum(own, column, grid) for column in _FIGURES[:3]}
        process.series |= {
            "job_bytes": _sum(inside, "sent_bytes", grid) + _sum(inside, "received_bytes", grid),
            # Round trips that were counted, rather than seen, are all latency.
            "sending": _sum(own, "outbound_s", grid) + _sum(own, "latency_s", grid),
            "propagating": _sum(own, "propagating_s", grid) + _sum(own, "latency_s", grid),
            "asks_outside": _asking(outside, grid),
            "asks_far_outside": _asking(outside[~outside.loopback], grid),
        }
        coming = _coming(process, rows.take(np.asarray(sent_to.get(code, []), int)), grid)
        coming = np.minimum(coming + _sum(outside, "inbound_s", grid), process.alive)
        latency = grid.zeros()
        np.maximum.at(latency, own.bin.to_numpy(), own.latency_s.to_numpy())
        _settle_wire(process, coming, latency)


def _sum(rows: pd.DataFrame, column: str, grid: Grid) -> Series:
    return np.bincount(rows["bin"].to_numpy(), rows[column].to_numpy(), grid.bins).astype(float)


def _coming(process: Process, senders: pd.DataFrame, grid: Grid) -> Series:
    """Streams that arrive together count once. The receiver's view says for how long any did."""
    propagating = _sum(senders, "propagating_s", grid)
    streaming = _sum(senders, "outbound_s", grid) - propagating
    together = min(float(ratio(process.series["arriving"].sum(), streaming.sum())), 1)
    longest = grid.zeros()
    np.maximum.at(longest, senders.bin.to_numpy(), senders.outbound_s.to_numpy())
    return np.maximum(propagating + streaming * together, longest)


def _asking(rows: pd.DataFrame, grid: Grid) -> Series:
    """1 in the bins in which these flows moved bytes, or had a request that was not answered."""
    if rows.empty:
        return grid.zeros()
    rows = rows[rows.sent_bytes + rows.received_bytes > 0]
    until = rows.groupby("flow").bin.shift(-1, fill_value=grid.bins).where(rows.asked, rows.bin + 1)
    changes = np.bincount(rows.bin, None, grid.bins + 1) - np.bincount(until, None, grid.bins + 1)
    return (np.cumsum(changes)[:-1] > 0).astype(float)


def _settle_wire(process: Process, coming: Series, latency: Series) -> None:
    """`coming` is the time for which senders had bytes on their way to this process.

    The two ends tick at different instants, so they are compared by their totals.
    """
    states = process.states
    seen = states[:, State.INBOUND] + states[:, State.INBOUND_AND_POOL]
    confirmed = min(float(ratio(coming.sum(), seen.sum())), 1)
    for candidate, if_so, if_not in (
        (State.INBOUND, State.WIRE, State.WAITING),
        (State.INBOUND_AND_POOL, State.WIRE_AND_POOL, State.POOL),
    ):
        states[:, if_so] += states[:, candidate] * confirmed
        states[:, if_not] += states[:, candidate] * (1 - confirmed)
        states[:, candidate] = 0

    # A stream seems to go on for a jiffy after its end, when the receiver is back at work.
    lingering = max(process.series["arriving"].sum() - coming.sum(), 0)
    real = max(1 - float(ratio(lingering, process.series["inbound"].sum())), 0)
    either_way = process.series["wire"] + process.series["inbound"] * real
    # However the two overlap, the sender's time that does not fit elsewhere was spent waiting.
    on_wire = states[:, State.WIRE] + states[:, State.WIRE_AND_POOL]
    surely = coming - (process.alive - states[:, State.WAITING] - on_wire)
    moved = np.clip(np.maximum(surely, latency) - on_wire, 0, states[:, State.WAITING])
    states[:, State.WIRE] += moved
    states[:, State.WAITING] -= moved
    over_rdma = process.series.get("rdma", np.zeros(len(coming)))
    process.series["wire"] = np.maximum.reduce([either_way, coming, on_wire + moved, over_rdma])


def serves(process: Process) -> bool:
    """Whether most of the process's traffic is on connections that others opened."""
    return process.moved_by_accepted[True] > 0.9 * process.moved_by_accepted.total()


def outside_endpoints(flows: pd.DataFrame, processes: list[Process]) -> list[str]:
    """Where these processes' unrecorded peers are, the busiest first."""
    wanted = set(processes)
    outside = flows[(flows.twin < 0) & np.fromiter((user in wanted for user in flows.user), bool)]
    # The port of a peer that called us says nothing.
    names = outside.remote.where(
        ~outside.accepted.astype(bool), outside.remote.map(wire.address_of)
    )
    moved = (outside.sent_bytes + outside.received_bytes).groupby(names).sum()
    return moved[moved > 0].sort_values(ascending=False).index.tolist()
