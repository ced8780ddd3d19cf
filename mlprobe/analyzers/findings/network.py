"""Why the job waits for the network. The tests share out that wait, in the order of `TESTS`."""

import ipaddress
import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE, Finding
from mlprobe.analyzers.findings.path_rule import Fix, PathRule
from mlprobe.analyzers.findings.traffic import (
    fewer_messages,
    gradient_bytes_per_step,
    parameter_bytes,
    waiting_line,
    ways_to_send_less,
)
from mlprobe.analyzers.findings.tuning import COLLECTIVE_IN_MODULE, late_gradients
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.merge.traffic import least_link_rate
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.reduce.wire import address_of
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Role, Section
from mlprobe.units import bit_rate, percent, size

# Every job that exchanges waits a little on a link of any speed.
_WAITING = 0.15
# A server is hot if it carries this many times its fair part of the bytes.
_HOT = 1.5
# Steps are counted whole, and ranks send a little besides their gradients.
_STRAY_BYTES = 0.25
# A small message costs a round trip. This allows for those that were not seen.
_TRIPS_PER_MESSAGE = 4


def _is_waiting(cost: Cost) -> bool:
    return cost.bottleneck is Bottleneck.NETWORK


def _saves(found: Costs, evidence: Evidence, change: str, factor: float) -> float:
    """What the change saves of these waits. Another finding may have claimed the rest."""
    waited = evidence.path.transfer if change == "bandwidth" else evidence.path.latency
    return evidence.saves(change, factor) * min(float(ratio(found.share, waited)), 1)


def redundant_sync(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if (passes := _passes_per_step(evidence)) < 2:
        return
    found = waits = unclaimed.where(_is_waiting)
    if _sends_gradients_of(passes, evidence):
        found = unclaimed.where(lambda cost: _is_waiting(cost) or _moves_gradients(cost))
    elif waits.share < _WAITING or not _waits_in_every_pass(waits, evidence):
        return
    needless = 1 - 1 / passes
    if found.share * needless < NOTICEABLE:
        return
    line = found.where(lambda cost: cost.own.stack.section is Section.BACKWARD).line
    saved = max(evidence.saves(change, passes) for change in ("bandwidth", "latency"))
    yield Finding(
        found.times(needless),
        f"Gradients are exchanged after each of a step's {passes} backward"
        f" passes{places(line)['at']}, where once would do.",
        [evidence.advise("no_sync", saved + (found - waits).share * needless, line)],
        place=line.place if line else None,
    )


def _moves_gradients(cost: Cost) -> bool:
    """On one machine there is no wire to wait for, and the exchange costs CPU."""
    is_exchange = cost.own.activity is Activity.PARAMETER_EXCHANGE
    in_backward = cost.own.stack.section is Section.BACKWARD
    return is_exchange and in_backward and cost.bottleneck is Bottleneck.CPU


def _sends_gradients_of(passes: int, evidence: Evidence) -> bool:
    """Whether a step's bytes are those of all of DDP's parameters, so many times over."""
    if not (parameters := parameter_bytes(evidence)):
        return False
    return abs(gradient_bytes_per_step(evidence) / parameters / passes - 1) < _STRAY_BYTES


def _waits_in_every_pass(waits: Costs, evidence: Evidence) -> bool:
    run = evidence.run
    assert run.steps
    # Where only the last pass exchanges, it holds a step's whole wait, and shorter stays hold only
    # arithmetic. Samples that miss what lies between two passes join them, and never cut one.
    lengths_s = np.concatenate([p.code.stays(_may_be_exchanging) for p in run.steps.series])
    brief = lengths_s < waits.share * run.window.length_s / run.steps.count / 2
    backward = evidence.costs.where(lambda cost: _may_be_exchanging(cost.own.stack)).share
    in_brief_passes = backward * ratio(lengths_s @ brief, lengths_s.sum())
    return bool(in_brief_passes >= abs(backward - waits.share) + NOTICEABLE / 2)


def _may_be_exchanging(stack: Stack) -> bool:
    """In the backward pass, and not seen to be in an operator."""
    return stack.section is Section.BACKWARD and not (stack.inside and stack.inside.operator)


def _passes_per_step(evidence: Evidence) -> int:
    steps = evidence.run.steps
    return round(steps.passes_per_step or 1) if steps else 1


def packet_loss(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if evidence.path.lossy < _WAITING:
        return
    lossy = evidence.run.lossy_flows
    flow = evidence.run.flows.loc[lossy.index[int(lossy.part.argmax())]]
    waits = unclaimed.where(_is_waiting)
    # Loss on most of the traffic holds up every exchange, whichever flow is then waited for.
    yield Finding(
        waits if lossy.part.sum() > 0.5 else waits.at_most(evidence.path.lossy),
        f"{lossy.retransmits.sum() / lossy.sent_segments.sum():.1%} of the segments from"
        f" {flow.local} to {flow.remote} and others are sent again, with no queue on the path.",
        [evidence.advise("find_packet_loss")],
        flow.node,
    )


def window_limited(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    columns = ["windowed_s", "outbound_s", "sent_bytes"]
    bins = evidence.run.flow_bins_in_window().groupby("flow")[columns].sum()
    part = float(ratio(bins.windowed_s.sum(), bins.outbound_s.sum()))
    found = unclaimed.where(_is_waiting).times(min(part, 1))
    if found.share < _WAITING:
        return
    worst = bins.iloc[int(bins.windowed_s.argmax())]
    flow = evidence.run.flows.loc[bins.index[int(bins.windowed_s.argmax())]]
    rate = worst.sent_bytes / worst.outbound_s
    yield Finding(
        found,
        f"The link is not full. {flow.local} may have only {size(rate * flow.rtt_us / 1e6)} on its"
        f" way to {flow.remote}, which over {flow.rtt_us / 1000:.0f} ms allows {bit_rate(rate)}.",
        [evidence.advise("larger_socket_buffers", evidence.saves("latency", 8))],
        flow.node,
    )


def nagle_stall(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
    stalls = run.flow_bins_in_window().groupby("flow").nagle_s.sum()
    if not stalls.any():
        return
    flow = run.flows.loc[stalls.index].iloc[int(stalls.argmax())]
    found = unclaimed.where(_is_waiting).at_most(stalls.sum() / run.window.length_s)
    yield Finding(
        found,
        f"Small writes from {flow.local} to {flow.remote} are held until a delayed ACK arrives,"
        " about 40 ms each.",
        [evidence.advise("no_delay", found.share)],
        flow.node,
    )


def hot_server(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    servers = evidence.run.having(Role.SERVER)
    loads = [evidence.run.rate(evidence.run.traffic[server].job_bytes) for server in servers]
    if len(servers) < 2 or max(loads) * len(loads) <= _HOT * sum(loads):
        return
    server, part = servers[loads.index(max(loads))], max(loads) / sum(loads)
    waits = unclaimed.where(
        lambda cost: _is_waiting(cost) or (cost.via is Via.PROVIDER and server in cost.end.seconds)
    )
    found = waits.times(1 - 1 / len(servers) / part)
    yield Finding(
        found,
        f"One of {len(servers)} servers, {server.name}, carries {percent(part)} of their bytes.",
        [evidence.advise("partition_variables", found.share)],
        server.node,
    )


def _for_bytes(unclaimed: Costs, evidence: Evidence) -> Costs | None:
    """The waits for a full link. Where most of the wait is for round trips, the rest is TCP
    getting up to speed after each."""
    path = evidence.path
    if path.transfer < path.latency or _crossing_flows(evidence).empty:
        return None
    part = float(ratio(path.transfer, path.transfer + path.latency))
    found = unclaimed.where(_is_waiting).times(part)
    return found if found.share >= _WAITING else None


def _crossing_flows(evidence: Evidence) -> pd.DataFrame:
    """The flows between nodes, the busiest first."""
    flows = evidence.run.flows
    flows = flows[~flows.loopback.astype(bool) & flows.user.notna()]
    return flows.loc[(flows.sent_bytes + flows.received_bytes).sort_values(ascending=False).index]


def _ceiling(evidence: Evidence, node: str) -> float:
    run = evidence.run
    return least_link_rate(run.flows, run.flow_bins_in_window(), node, run.grid)


def wrong_interface(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if not (found := _for_bytes(unclaimed, evidence)):
        return
    flow = _crossing_flows(evidence).iloc[0]
    if pd.isna(flow.peer_node):
        return
    nodes = {node.name: node for node in evidence.run.nodes}
    links, far_links = nodes[flow.node].links, nodes[flow.peer_node].links
    delivered = _ceiling(evidence, flow.node)
    for used in links[links.address == address_of(flow.local)].to_dict("records"):
        idle = links[links.moved_bytes < NEGLIGIBLE_SHARE * used["moved_bytes"]]
        for spare in idle.to_dict("records"):
            subnet = f"{spare['address']}/{spare['netmask'] or 32}"
            network = ipaddress.ip_network(subnet, strict=False)
            # Docker's bridge has the same address on every host, and leads to none of them.
            reaches = any(
                address != spare["address"] and ipaddress.ip_address(address) in network
                for address in far_links.address
            )
            claimed = spare["speed_mbit"] * 1e6 / 8
            # Virtual interfaces all claim one speed, so the busy one is held to what it delivered.
            if reaches and (spare["speed_mbit"] > used["speed_mbit"] or claimed > 10 * delivered):
                advice = evidence.advise(
                    "other_interface",
                    _saves(found, evidence, "bandwidth", max(claimed / delivered, 2)),
                    interface=spare["name"],
                    quoted=shlex.quote(spare["name"]),
                    network=network,
                )
                message = (
                    f"Traffic fills {used['name']} on {flow.node}, while {spare['name']} is idle,"
                    f" reaches {flow.peer_node} and claims {bit_rate(claimed)}."
                )
                yield Finding(found, message, [advice], flow.node)
                return


def _full_port(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """RDMA has no flows, only each port's counters."""
    run, found = evidence.run, unclaimed.where(_is_waiting)
    ports = {n.name: run.rate(n.machine.rdma) for n in run.nodes if n.machine.rdma is not None}
    node = max(ports, key=ports.__getitem__, default=None)
    if node and run.spans_nodes and _WAITING <= found.share <= ports[node] + NOTICEABLE:
        what, options = ways_to_send_less(found, evidence)
        options.append(evidence.advise("faster_link", _saves(found, evidence, "bandwidth", 2)))
        message = (
            f"An RDMA port of {node} is busy {percent(min(ports[node], 1))} of the time, counting"
            f" any other job that uses it.{what}"
        )
        yield Finding(found, message, options, node)


def saturated_link(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if on_port := list(_full_port(unclaimed, evidence)):
        yield from on_port
        return
    if not (found := _for_bytes(unclaimed, evidence)):
        return
    flow = _crossing_flows(evidence).iloc[0]
    what, options = ways_to_send_less(found, evidence)
    options.append(evidence.advise("faster_link", _saves(found, evidence, "bandwidth", 2)))
    yield Finding(
        found,
        f"The link of {flow.node} is full, at {bit_rate(_ceiling(evidence, flow.node))} or more"
        f" while it is busy.{what} The busiest flow is {flow.local} to {flow.remote}.",
        options,
        flow.node,
    )


def round_trips(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    found = unclaimed.where(_is_waiting).at_most(evidence.path.latency)
    if found.share < _WAITING:
        return
    rates = {p: evidence.run.rate(traffic.messages) for p, traffic in evidence.run.traffic.items()}
    talker = max(rates, key=rates.__getitem__)
    # Large transfers also wait for round trips, as TCP gets up to speed. Joining is no help.
    longest_trip_s = evidence.run.flows.rtt_us.max() / 1e6
    if _TRIPS_PER_MESSAGE * rates[talker] * longest_trip_s < found.share:
        return
    line = waiting_line(found)
    most = f", most of all at {line.place}" if line else ""
    yield Finding(
        found,
        f"The link is mostly empty while {talker.name} trades about {rates[talker]:,.0f} small"
        f" messages a second{most}.",
        [fewer_messages(found, _saves(found, evidence, "latency", 10), evidence)],
        talker.node,
        line.place if line else None,
    )


_SENT_BATCHES = PathRule(
    "sent_batches",
    lambda cost: (
        _is_waiting(cost)
        and cost.own.stack.section is Section.DATA
        and cost.own.stack.label.kind is FrameKind.COLLECTIVE
    ),
    LARGE,
    "The ranks send their batches to one another{at}, and wait for that for {share} of training.",
    (Fix("read_on_each_rank", 0.9),),
)
TESTS = (
    redundant_sync,
    packet_loss,
    window_limited,
    nagle_stall,
    hot_server,
    wrong_interface,
    _SENT_BATCHES,
    COLLECTIVE_IN_MODULE,
    late_gradients,
    saturated_link,
    round_trips,
)
