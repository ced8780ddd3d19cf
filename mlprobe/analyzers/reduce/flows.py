"""One node's flows: whose they are, what they carried, and when the wire was busy."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.reduce import wire
from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.analyzers.reduce.model import ProcessLifetime
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.recording.reader import Recording

_FIRST_EPHEMERAL_PORT = 32768
_FULL_SEGMENT_BYTES = 1448
# The agent looks for new connections at least this often.
_TICKS_TO_FIND_A_FLOW = 10
_OF_CROSSINGS = [
    "t_us",
    "flow",
    "sent_bytes",
    "received_bytes",
    "received_segments",
    "unacked_segments",
    "segment_bytes",
]


class Wire(NamedTuple):
    """For each tick, whether any of a process's flows had bytes on the way."""

    outbound: NDArray[np.bool_]
    inbound: NDArray[np.bool_]


class FlowReducer:
    def __init__(
        self,
        recording: Recording,
        lives: dict[int, ProcessLifetime],
        parents: dict[int, int],
        lasting: Container[int],
    ) -> None:
        self._flows = _owned_flows(recording, lives, parents, lasting)
        self._bins: list[pd.DataFrame] = []
        self._rtts_us: list[pd.Series] = []
        # At the end of the last piece.
        self._unacked_bytes = np.zeros(len(self._flows))
        self._last_ticks_s = np.zeros(0)

    def add(self, piece: Recording, clock: Clock) -> dict[int, Wire]:
        """Return each process's wire at each tick of the piece."""
        samples = piece["flow_samples"]
        figures, wires = _reduce_samples(samples, clock, self._flows)
        self._bins.append(_by_bin(figures, self._crossings(samples, clock)))
        self._rtts_us.append(
            samples.rtt_us.where(samples.rtt_us > 0).groupby(samples.flow).median()
        )
        return wires

    def _crossings(self, samples: pd.DataFrame, clock: Clock) -> pd.DataFrame:
        """The bytes that crossed the link in each bin, out of the node and into it.

        TCP counts a byte as sent when it joins the link's queue, which can hold a whole step's
        worth. It has crossed once it is acknowledged.
        """
        samples = samples[_OF_CROSSINGS][~self._flows.loopback.to_numpy(dtype=bool)[samples.flow]]
        flows = samples.flow.to_numpy()
        sent = samples.sent_bytes.groupby(flows).cumsum() + self._unacked_bytes[flows]
        # Segments need not be full, so this may be too few at first.
        acked = (sent - samples.unacked_segments * samples.segment_bytes).clip(0)
        acked = acked.groupby(flows).cummax()
        left = (sent - acked).groupby(flows).last()
        self._unacked_bytes[left.index] = left
        crossed = pd.DataFrame(
            {
                "outgoing_bytes": acked - acked.groupby(flows).shift(fill_value=0),
                "incoming_bytes": _arrived_bytes(samples),
            }
        )
        ticks = np.ones(len(samples), int)
        # A flow's first sample holds all that it carried before it was found.
        ticks[samples.t_us.to_numpy() == self._flows.t_us.to_numpy()[flows]] = _TICKS_TO_FIND_A_FLOW
        ticks_s = np.union1d(self._last_ticks_s, clock.ticks_s)
        self._last_ticks_s = ticks_s[-_TICKS_TO_FIND_A_FLOW - 1 :]
        ends_s = clock.seconds(samples.t_us)
        starts_s = ticks_s[(np.searchsorted(ticks_s, ends_s) - ticks).clip(0)]
        return _shared_among_bins(crossed, flows, np.minimum(starts_s, ends_s), ends_s, clock.grid)

    def tables(self, lives: dict[int, ProcessLifetime]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The flows, and their figures in each bin."""
        bins = _by_bin(pd.concat(self._bins))
        totals = bins.groupby("flow")[["sent_bytes", "received_bytes", "retransmits"]].sum()
        flows = self._flows.join(totals.reindex(self._flows.index, fill_value=0))
        flows["rtt_us"] = pd.concat(self._rtts_us).groupby(level=0).median()
        for end in ("owner", "user"):
            flows[end] = pd.Series([*map(lives.get, flows[end])], flows.index, dtype=object)
        return flows, bins


def _arrived_bytes(samples: pd.DataFrame) -> pd.Series:
    """Bytes behind a lost segment are counted only once it has been sent again, but segments are
    counted as they come. So what a sample's segments cannot have held came in those before it."""
    room = samples.received_segments * samples.segment_bytes.clip(_FULL_SEGMENT_BYTES)
    backwards = samples[::-1]
    flows = backwards.flow
    excess = (samples.received_bytes - room)[::-1].groupby(flows).cumsum()
    earlier = excess - excess.clip(upper=0).groupby(flows).cummin()
    # A kernel that merges segments counts too few all the time, which must not add up.
    earlier = earlier.clip(upper=backwards.received_bytes.groupby(flows).transform("max"))
    # A flow's first sample has none before it to hand bytes to.
    earlier = earlier.where(flows.duplicated(keep="last"), 0)
    taken_over = earlier.groupby(flows).shift(fill_value=0)
    return (backwards.received_bytes + taken_over - earlier)[::-1]


def _shared_among_bins(
    amounts: pd.DataFrame, flows: NDArray[np.int64], starts_s: Series, ends_s: Series, grid: Grid
) -> pd.DataFrame:
    """A row for each bin that each interval touches, with its part of the amounts."""
    first, last, spans_s = grid.bin_of(starts_s), grid.bin_of(ends_s), ends_s - starts_s
    rows = np.repeat(np.arange(len(flows)), last - first + 1)
    bins = first[rows] + np.arange(len(rows)) - np.searchsorted(rows, rows)

    def part_after(edges: NDArray[np.int64]) -> Series:
        return ratio(ends_s[rows] - edges * grid.step_s, spans_s[rows])

    parts = np.where(bins == first[rows], 1, part_after(bins))
    parts -= np.where(bins == last[rows], 0, part_after(bins + 1))
    shared = {name: amounts[name].to_numpy()[rows] * parts for name in amounts}
    return pd.DataFrame(shared | {"flow": flows[rows], "bin": bins}, copy=False)


def _by_bin(*tables: pd.DataFrame) -> pd.DataFrame:
    """The tables side by side, with a row for each flow and bin that any of them has.

    Figures are added up. Of `asked`, the last one counts.
    """
    stride = 1 + max(table.bin.to_numpy().max(initial=0) for table in tables)
    keys = [table.flow.to_numpy() * stride + table.bin.to_numpy() for table in tables]
    codes, distinct = pd.factorize(np.concatenate(keys), sort=True)
    columns = {"flow": distinct // stride, "bin": distinct % stride}
    rows_of_tables = np.split(codes, np.cumsum([len(table) for table in tables[:-1]], dtype=int))
    for table, rows in zip(tables, rows_of_tables, strict=True):
        for name in table.columns.drop(["flow", "bin"]):
            values = table[name].to_numpy()
            columns[name] = np.zeros(len(distinct), values.dtype)
            if name == "asked":
                columns[name][rows] = values
            else:
                np.add.at(columns[name], rows, values)
    return pd.DataFrame(columns)


def _reduce_samples(
    samples: pd.DataFrame, clock: Clock, flows: pd.DataFrame
) -> tuple[pd.DataFrame, dict[int, Wire]]:
    tick = clock.tick_of(samples.t_us)
    span_s = clock.tick_spans_s[tick]
    crosses = ~flows.loopback.to_numpy(dtype=bool)[samples.flow]
    out = wire.outbound(samples).to_numpy() & crosses
    arriving = wire.inbound(samples, span_s).to_numpy() & crosses

    windowed = wire.held_by_window(samples)
    exchanges = np.minimum(samples.sent_segments, samples.received_segments)
    segments = samples.sent_segments + samples.received_segments
    moved_bytes = samples.sent_bytes + samples.received_bytes
    small = moved_bytes < wire.SMALL_SEGMENT_BYTES * segments
    # Round trips shorter than a jiffy cannot be caught in flight, so they are counted instead.
    quick = crosses & small & (samples.min_rtt_us < wire.JIFFY_US)
    figures = samples[
        ["flow", "sent_bytes", "received_bytes", "sent_segments", "retransmits"]
    ].assign(
        bin=clock.grid.bin_of(clock.seconds(samples.t_us)),
        # Each message ends in a segment that is not full.
        messages=(segments - moved_bytes / _FULL_SEGMENT_BYTES).clip(0),
        outbound_s=span_s * out,
        propagating_s=span_s * out * np.maximum(wire.propagating(samples), windowed),
        windowed_s=span_s * out * windowed,
        queued_s=span_s * out * (1 - samples.min_rtt_us / samples.rtt_us.clip(1)).clip(0),
        nagle_s=span_s * wire.held_by_nagle(samples),
        inbound_s=span_s * arriving,
        latency_s=exchanges * samples.min_rtt_us / 1e6 * quick,
        asked=samples.since_sent_ms < samples.since_received_ms,
    )
    wires: dict[int, Wire] = {}
    users = flows.user.to_numpy()[samples.flow]
    for rows in pd.Series(tick).groupby(users).indices.values():
        flags = wires[users[rows[0]]] = Wire(*np.zeros((2, len(clock.ticks_s)), dtype=bool))
        flags.outbound[tick[rows][out[rows]]] = True
        flags.inbound[tick[rows][arriving[rows]]] = True
    return figures, wires


def _owned_flows(
    recording: Recording,
    lives: dict[int, ProcessLifetime],
    parents: dict[int, int],
    lasting: Container[int],
) -> pd.DataFrame:
    """`owner` is the process seen to hold the flow, and `user` the one charged for it, or -1."""
    flows = recording["flows"].set_index("flow")
    holders = dict(recording["flow_holders"][["flow", "processes"]].to_numpy().tolist())
    listening = recording["holdings"][["process", "listening"]].sort_values("process")
    listeners = {
        wire.port_of(endpoint): serial
        for serial, endpoints in listening.to_numpy()[::-1]
        for endpoint in endpoints
        if serial in lasting
    }
    owners = [
        _owner(holders[flow], lives) if flow in holders else listeners.get(wire.port_of(local), -1)
        for flow, local in flows.local.items()
    ]
    # A connection that closed unseen was most likely made by whoever else called that endpoint.
    callers = {far: owner for far, owner in zip(flows.remote, owners, strict=True) if owner >= 0}

    def user_of(serial: int, remote: str) -> int:
        serial = callers.get(remote, -1) if serial < 0 else serial
        while serial >= 0 and serial not in lasting:
            serial = parents.get(serial, -1)
        return serial

    addresses = recording.header.addresses
    return flows.assign(
        node=recording.header.node,
        owner=owners,
        user=np.fromiter(map(user_of, owners, flows.remote), int),
        accepted=_accepted(flows, listeners),
        loopback=[
            wire.is_loopback(local, remote, addresses if namespace == 0 else [])
            for namespace, local, remote in flows[["namespace", "local", "remote"]].to_numpy()
        ],
    )


def _accepted(flows: pd.DataFrame, listeners: dict[str, int]) -> NDArray[np.bool_]:
    """Whether the other end opened each flow. A listener may have closed before it was seen."""
    ports, far_ports = (flows[end].map(wire.port_of).astype(int) for end in ("local", "remote"))
    well_known = (ports < _FIRST_EPHEMERAL_PORT) & (far_ports >= _FIRST_EPHEMERAL_PORT)
    shared = flows.groupby("local").remote.transform("nunique") > 1
    return (ports.isin(list(map(int, listeners))) | well_known | shared).to_numpy(dtype=bool)


def _owner(holders: list[int], lives: dict[int, ProcessLifetime]) -> int:
    """The oldest holder that does anything: forks inherit sockets that they never use."""
    most_s = max(lives[holder].cpu_s for holder in holders)
    return next(holder for holder in holders if lives[holder].cpu_s >= NEGLIGIBLE_SHARE * most_s)
