"""Findings about links and the way they are used."""

import ipaddress

import pandas as pd

from mlprobe.analyzers import wire
from mlprobe.analyzers.findings.finding import Evidence, Finding
from mlprobe.analyzers.grid import ratio
from mlprobe.units import bit_rate, percent

# Every job that exchanges waits a little on a link of any speed.
_SATURATED = 0.15
_ROUND_TRIPS = 0.15
# A server is hot if it carries this many times its fair part of the bytes.
_HOT = 1.5
# An interface is idle below this part of the busy one's traffic.
_IDLE = 0.05


def saturated_link(evidence: Evidence) -> Finding | None:
    path, flows = evidence.path, evidence.crossing_flows()
    if path.transfer < _SATURATED or flows.empty:
        return None
    flow = flows.iloc[0]
    speed = bit_rate(_ceiling(evidence, flow.node))
    return Finding(
        path.transfer,
        f"The link of {flow.node} is full, at {speed} or more while it is busy. The busiest flow is"
        f" {flow.local} to {flow.remote}.",
        "Use a faster link, or send less for the same work: larger batches, gradient accumulation,"
        " fp16 or compression.",
        flow.node,
    )


def _ceiling(evidence: Evidence, node: str) -> float:
    """Bytes a second in the busier direction, over the time for which the wire was busy."""
    processes = [p for p in evidence.run.processes if p.node == node]
    busy = max(evidence.rate(process, "wire") for process in processes)
    bins = evidence.run.flow_bins
    flows = evidence.crossing_flows()
    own = bins[
        bins.flow.isin(flows.index[flows.node == node]) & bins.bin.between(*evidence.run.window)
    ]
    return float(
        ratio(max(own.sent_bytes.sum(), own.received_bytes.sum()), busy * evidence.run.training_s)
    )


def wrong_interface(evidence: Evidence) -> Finding | None:
    flows = evidence.crossing_flows()
    if not saturated_link(evidence) or pd.isna(flows.iloc[0].peer_node):
        return None
    flow = flows.iloc[0]
    nodes = {node.header.node: node for node in evidence.run.nodes}
    links, far_links = nodes[flow.node].links, nodes[flow.peer_node].links
    for used in links[links.address == wire.address_of(flow.local)].to_dict("records"):
        for spare in links[links.moved_bytes < _IDLE * used["moved_bytes"]].to_dict("records"):
            network = ipaddress.ip_network(
                f"{spare['address']}/{spare['netmask'] or 32}", strict=False
            )
            # Docker's bridge has the same address on every host, and leads to none of them.
            reaches = any(
                a != spare["address"] and ipaddress.ip_address(a) in network
                for a in far_links.address
            )
            claimed = spare["speed_mbit"] * 1e6 / 8
            # Virtual interfaces all claim one speed, so the busy one is held to what it delivered.
            faster = spare["speed_mbit"] > used["speed_mbit"] or claimed > 10 * _ceiling(
                evidence, flow.node
            )
            if reaches and faster:
                return Finding(
                    evidence.path.transfer,
                    f"Traffic fills {used['name']} on {flow.node}, while {spare['name']} is idle,"
                    f" reaches {flow.peer_node} and claims {bit_rate(claimed)}.",
                    f"Try {spare['name']}: set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to it, and"
                    f" give the launcher addresses in {network}.",
                    flow.node,
                )
    return None


def hot_server(evidence: Evidence) -> Finding | None:
    servers = [process for process in evidence.run.processes if process.role == "server"]
    loads = [evidence.rate(server, "job_bytes") for server in servers]
    if len(servers) < 2 or max(loads) * len(loads) <= _HOT * sum(loads):
        return None
    server, part = servers[loads.index(max(loads))], max(loads) / sum(loads)
    waited = evidence.path.transfer + evidence.run.causes.share(via="provider", process=server)
    return Finding(
        waited * (1 - 1 / len(servers) / part),
        f"One of {len(servers)} servers, {server.name}, carries {percent(part)} of their bytes.",
        "Partition the largest variables, so that every server holds a part of each.",
        server.node,
    )


def nagle_stall(evidence: Evidence) -> Finding | None:
    run = evidence.run
    stalls = run.flow_bins[run.flow_bins.bin.between(*run.window)].groupby("flow").nagle_s.sum()
    if not stalls.any():
        return None
    flow = run.flows.loc[stalls.index].iloc[int(stalls.argmax())]
    waited = run.causes.share(bottleneck="network")
    return Finding(
        min(stalls.sum() / run.training_s, waited),
        f"Small writes from {flow.local} to {flow.remote} are held until a delayed ACK arrives,"
        " about 40 ms each.",
        "Set TCP_NODELAY on the socket, or send each message in one write.",
        flow.node,
    )


def round_trips(evidence: Evidence) -> Finding | None:
    nagle = nagle_stall(evidence)
    share = evidence.path.latency - (nagle.share if nagle else 0)
    if share < _ROUND_TRIPS or (nagle and nagle.share > share):
        return None
    talker = max(evidence.run.processes, key=lambda process: evidence.rate(process, "messages"))
    return Finding(
        share,
        f"The link is mostly empty while {talker.name} trades about"
        f" {evidence.rate(talker, 'messages'):,.0f} small messages a second"
        f"{evidence.hottest_line('parameter_exchange')}.",
        "Fuse small messages or collectives into a few large ones, or put the nodes closer"
        " together.",
        talker.node,
    )
