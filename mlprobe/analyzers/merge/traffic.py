"""Pairs the two ends of each flow, and settles when each process had bytes on the way."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.reduce.model import Node, Process, State

# A few bins hold bytes whose time is not known exactly. So a link's rate is not the highest bin's,
# but the one below which this part of the bytes moved.
_BELOW_LINK_RATE = 0.75


@dataclass(frozen=True)
class Traffic:
    """What one process exchanged."""

    peers: Counter[Process]  # bytes both ways
    accepted_share: float  # of its bytes, on connections that others opened
    sent_bytes: Series
    received_bytes: Series
    job_bytes: Series  # both ways, with recorded processes
    messages: Series
    in_flight: Series  # for which its own bytes were on the way
    propagating: Series  # the part of that which was distance, and not a queue
    wire: Series  # for which bytes were on the way, to it or from it
    states: NDArray[np.float64]  # the kernel's, with what the senders add
    # 1 in the bins in which an unrecorded process, or one on another host, owed it an answer.
    asks_outside: Series
    asks_far_outside: Series
    # 1 in the bins in which bytes went to or from another node, or were held back by Nagle's rule.
    round_trips: Series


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
    flows["network"] = np.array([node.header.network for node in nodes])[flows.agent.astype(int)]
    flows["scope"] = flows.network.where(flows.loopback.astype(bool), "")
    # Two agents on one host both hear of a socket that closed with no owner.
    by_certainty = flows.loc[flows.owner.isna().sort_values(kind="stable").index]
    flows = by_certainty.drop_duplicates(["network", "local", "remote", "nth"]).sort_index()

    keys = list(zip(flows.scope, flows.local, flows.remote, flows.nth, strict=True))
    rows = dict(zip(keys, flows.index, strict=True))
    flows["twin"] = np.array([rows.get((s, far, near, n), -1) for s, near, far, n in keys], int)
    twins = flows.reindex(flows.twin).set_axis(flows.index)
    flows["peer"] = twins.user.astype(object).where(twins.user.notna(), None)
    flows["peer_node"] = twins.node
    # The receiver's count may include the FIN, and the sender's never does.
    off_by_one = (flows.received_bytes - twins.sent_bytes).abs() == 1
    flows.loc[off_by_one, "received_bytes"] = twins.sent_bytes[off_by_one].astype(np.int64)
    return flows, _timed_by_receivers(flows, bins[bins.flow.isin(flows.index)])


def _timed_by_receivers(flows: pd.DataFrame, bins: pd.DataFrame) -> pd.DataFrame:
    """ACKs come late and in bunches. An end that saw all the bytes arrive knows better when."""
    received = flows.received_bytes.reindex(flows.twin).to_numpy(float)
    known = flows[(received >= flows.sent_bytes) & ~flows.loopback.astype(bool)]
    sender_of = pd.Series(known.index, known.twin).groupby(level=0).first()
    arrivals = bins[bins.flow.isin(sender_of.index)]
    # A sender's last reading may come before its last bytes, and the totals must stay its own.
    sent_bytes = arrivals.flow.map(sender_of).map(flows.sent_bytes)
    beyond = arrivals.groupby("flow").incoming_bytes.cumsum() - sent_bytes
    arrivals = arrivals.assign(incoming_bytes=(arrivals.incoming_bytes - beyond.clip(0)).clip(0))
    keys = ["flow", "bin"]
    own = bins.astype({"asked": int}).set_index(keys)
    timed = arrivals.assign(flow=arrivals.flow.map(sender_of)).set_index(keys).incoming_bytes
    own = own.reindex(own.index.union(timed.index), fill_value=0).astype({"asked": bool})
    replaced = own.index.get_level_values("flow").isin(sender_of)
    own["outgoing_bytes"] = own.outgoing_bytes.mask(replaced, timed.reindex(own.index).fillna(0))
    return own.reset_index()


def least_link_rate(flows: pd.DataFrame, bins: pd.DataFrame, node: str, grid: Grid) -> float:
    """Bytes a second that the node's link was seen to carry one way, so its speed is no lower."""
    own = bins[bins.flow.isin(flows.index[flows.node == node])]
    moved = own.groupby("bin")[["outgoing_bytes", "incoming_bytes"]].sum().max(axis=1)
    if not moved.any():
        return 0
    amounts = np.sort(moved.to_numpy())
    usual = amounts[np.searchsorted(amounts.cumsum(), _BELOW_LINK_RATE * amounts.sum())]
    return float(usual / grid.step_s)


def traffic_of(
    processes: list[Process], flows: pd.DataFrame, bins: pd.DataFrame, grid: Grid, apart: bool
) -> dict[Process, Traffic]:
    """A port's counters are of all its users, so they count only if the job's nodes are `apart`."""
    peers: defaultdict[Process, Counter[Process]] = defaultdict(Counter)
    moved: Counter[tuple[Process, bool]] = Counter()
    columns = ["user", "peer", "accepted", "sent_bytes", "received_bytes"]
    for user, peer, accepted, sent, received in flows[columns].to_numpy():
        moved[user, bool(accepted)] += sent + received
        if peer and peer is not user:
            peers[user][peer] += sent + received

    code_of = {process: code for code, process in enumerate(processes)}
    about = flows.index.get_indexer(pd.Index(bins.flow))
    rows = bins.assign(
        recorded=(flows.twin >= 0).to_numpy()[about],
        loopback=flows.loopback.to_numpy(dtype=bool)[about],
        moved_bytes=bins.sent_bytes + bins.received_bytes,
    )
    own_rows, sent_to = (
        rows.groupby(np.array([code_of.get(p, -1) for p in flows[end]], int)[about]).indices
        for end in ("user", "peer")
    )
    traffic = {}
    for code, process in enumerate(processes):
        own, senders = (rows.take(np.asarray(i.get(code, []), int)) for i in (own_rows, sent_to))
        inside, outside = own[own.recorded], own[~own.recorded]
        coming = _coming(process, senders, grid) + _sum(outside, "inbound_s", grid)
        latency = grid.zeros()
        np.maximum.at(latency, own.bin.to_numpy(), own.latency_s.to_numpy())
        port = process.holdings.rdma if apart else None
        states, wire = _settled(process, np.minimum(coming, process.alive), latency, port)
        # Round trips that were counted, rather than seen, are all latency.
        counted = _sum(own, "latency_s", grid)
        crossing = _sum(inside[~inside.loopback], "moved_bytes", grid)
        traffic[process] = Traffic(
            peers[process],
            float(ratio(moved[process, True], moved[process, True] + moved[process, False])),
            sent_bytes=_sum(own, "sent_bytes", grid),
            received_bytes=_sum(own, "received_bytes", grid),
            job_bytes=_sum(inside, "moved_bytes", grid),
            messages=_sum(own, "messages", grid),
            in_flight=_sum(own, "outbound_s", grid) + counted,
            propagating=_sum(own, "propagating_s", grid) + counted,
            wire=wire,
            states=states,
            asks_outside=_asking(outside, grid),
            asks_far_outside=_asking(outside[~outside.loopback], grid),
            # A slow round trip can skip a bin.
            round_trips=(np.convolve(crossing + _sum(inside, "nagle_s", grid), [1] * 3)[1:-1] > 0)
            * 1.0,
        )
    return traffic


def _sum(rows: pd.DataFrame, column: str, grid: Grid) -> Series:
    return np.bincount(rows["bin"].to_numpy(), rows[column].to_numpy(), grid.bins).astype(float)


def _coming(process: Process, senders: pd.DataFrame, grid: Grid) -> Series:
    """Streams that arrive together count once. The receiver's view says for how long any did."""
    propagating = _sum(senders, "propagating_s", grid)
    streaming = _sum(senders, "outbound_s", grid) - propagating
    together = min(float(ratio(process.kernel.arriving.sum(), streaming.sum())), 1)
    longest = grid.zeros()
    np.maximum.at(longest, senders.bin.to_numpy(), senders.outbound_s.to_numpy())
    return np.maximum(propagating + streaming * together, longest)


def _asking(rows: pd.DataFrame, grid: Grid) -> Series:
    """1 in the bins in which these flows moved bytes, or had a request that was not answered."""
    if rows.empty:
        return grid.zeros()
    rows = rows[rows.moved_bytes > 0]
    until = rows.groupby("flow").bin.shift(-1, fill_value=grid.bins).where(rows.asked, rows.bin + 1)
    changes = np.bincount(rows.bin, None, grid.bins + 1) - np.bincount(until, None, grid.bins + 1)
    return (np.cumsum(changes)[:-1] > 0).astype(float)


def _settled(
    process: Process, coming: Series, latency: Series, port: Series | None
) -> tuple[NDArray[np.float64], Series]:
    """Its states and its wire, given the time for which senders had bytes `coming` to it.

    The two ends tick at different instants, so they are compared by their totals.
    """
    kernel, states = process.kernel, process.kernel.states.copy()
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
    lingering = max(kernel.arriving.sum() - coming.sum(), 0)
    real = max(1 - float(ratio(lingering, kernel.only_arriving.sum())), 0)
    # However the two overlap, the sender's time that does not fit elsewhere was spent waiting.
    on_wire = states[:, State.WIRE] + states[:, State.WIRE_AND_POOL]
    surely = coming - (process.alive - states[:, State.WAITING] - on_wire)
    moved = np.clip(np.maximum(surely, latency) - on_wire, 0, states[:, State.WAITING])
    states[:, State.WIRE] += moved
    states[:, State.WAITING] -= moved
    wires = [kernel.outbound + kernel.only_arriving * real, coming, on_wire + moved]
    if port is not None:
        wires.append(np.minimum(port, process.alive))
    # Each bin's largest of several noisy views is too large, so their largest total caps it.
    waited, busy = on_wire + moved, np.maximum.reduce(wires)
    hidden_s = max(wire.sum() for wire in wires) - waited.sum()
    return states, waited + (busy - waited) * min(float(ratio(hidden_s, (busy - waited).sum())), 1)
