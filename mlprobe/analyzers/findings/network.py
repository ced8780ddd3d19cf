"""Findings about links and the way they are used."""

import ipaddress

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.findings.finding import NOTICEABLE, Evidence, Finding
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.merge.traffic import least_link_rate
from mlprobe.analyzers.platforms.rules import EXCHANGING, Tag
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.reduce.wire import address_of
from mlprobe.analyzers.vocabulary import EXCHANGES, Activity, Bottleneck, Role, Section
from mlprobe.units import bit_rate, percent, size

# Every job that exchanges waits a little on a link of any speed.
_WAITING = 0.15
# A server is hot if it carries this many times its fair part of the bytes.
_HOT = 1.5


def saturated_link(evidence: Evidence) -> Finding | None:
    path, flows = evidence.path, _crossing_flows(evidence)
    # Where most of the wait is for round trips, the rest is TCP getting up to speed after each.
    if path.transfer < max(_WAITING, path.latency) or flows.empty:
        return None
    flow = flows.iloc[0]
    speed, halved = bit_rate(_ceiling(evidence, flow.node)), evidence.saves("bandwidth", 2)
    gathering = evidence.share_in(
        lambda s: Tag.GATHERS_PARAMETERS in s.tags and s.section is Section.BACKWARD
    )
    quartered = evidence.saves("bandwidth", 4)
    # The first fix is one that the job does not have already, and that leaves its batches alone.
    fixes = [
        (evidence.fix("half_gradients", "Send less: half precision halves it."), halved),
        (
            evidence.fix("accumulate", "Exchange a quarter as often, with larger batches."),
            quartered,
        ),
    ][evidence.share_in(lambda stack: Tag.COMPRESSES_GRADIENTS in stack.tags) > 0 :]
    if gathering > NEGLIGIBLE_SHARE:
        # Parameters are gathered twice in a step, and gradients scattered once.
        keep = "Keep the parameters after the forward pass, with `reshard_after_forward=False`."
        fixes.insert(0, (keep, evidence.saves("bandwidth", 1.5)))

    def beside_gradients(stack: Stack) -> bool:
        exchanging = stack.label.activity in EXCHANGES and stack.label.kind in EXCHANGING
        return exchanging and stack.section is not Section.BACKWARD

    # Where a backward pass exchanges the gradients, what is sent outside it is something else.
    line, beside = evidence.dearest_line(beside_gradients)
    backward = evidence.section(Section.BACKWARD)
    if line and not gathering and 0 < backward < beside:
        fix = f"Most of the wait is for what {line.place} sends. Send less there, or less often."
        if 2 * evidence.share_in(lambda stack: Tag.SENDS_BUFFERS in stack.tags) > beside:
            fix = (
                "DDP sends the model's buffers before each forward pass. Pass"
                " `broadcast_buffers=False`."
            )
        fixes.insert(0, (fix, min(beside, evidence.saves("bandwidth"))))
    what_ifs = {
        Change("half_precision", 2): ("Gradients in half precision", halved),
        Change("accumulation", 4): ("Accumulating 4 batches", quartered),
    }
    return Finding(
        path.transfer,
        f"The link of {flow.node} is full, at about {speed} or more while it is busy. The busiest"
        f" flow is {flow.local} to {flow.remote}.",
        f"{fixes[0][0]} After that, a faster link.",
        flow.node,
        fixes[0][1],
        what_ifs=what_ifs if backward > beside or gathering else {},
    )


def window_limited(evidence: Evidence) -> Finding | None:
    bins = (
        evidence.run.flow_bins_in_window()
        .groupby("flow")[["windowed_s", "outbound_s", "sent_bytes"]]
        .sum()
    )
    waited = evidence.path.transfer + evidence.path.latency
    if (share := waited * float(ratio(bins.windowed_s.sum(), bins.outbound_s.sum()))) < _WAITING:
        return None
    worst = bins.iloc[int(bins.windowed_s.argmax())]
    flow = evidence.run.flows.loc[bins.index[int(bins.windowed_s.argmax())]]
    rate = worst.sent_bytes / worst.outbound_s
    return Finding(
        share,
        f"The link is not full. {flow.local} may have only {size(rate * flow.rtt_us / 1e6)} on"
        f" its way"
        f" to {flow.remote}, which over {flow.rtt_us / 1000:.0f} ms allows {bit_rate(rate)}.",
        "Leave SO_SNDBUF and SO_RCVBUF unset, so that the kernel sizes the buffers, or raise"
        " net.ipv4.tcp_rmem and tcp_wmem. A faster link will not help.",
        flow.node,
        saved=evidence.saves("latency", 8),
        explains=("round_trips",),
    )


def redundant_sync(evidence: Evidence) -> Finding | None:
    run, waited = evidence.run, evidence.path.transfer + evidence.path.latency
    if not run.steps or (passes := _passes_per_step(evidence)) < 2 or waited < _WAITING:
        return None
    # Where only the last pass exchanges, it holds a step's whole wait, and shorter passes hold only
    # arithmetic. Samples that miss what lies between two passes join them, and never cut one.
    lengths_s = np.concatenate([p.code.episodes(Section.BACKWARD) for p in run.steps.series])
    brief = lengths_s < waited * run.window.length_s / run.steps.count / 2
    backward = evidence.section(Section.BACKWARD)
    if (
        backward * ratio(lengths_s @ brief, lengths_s.sum())
        < abs(backward - waited) + NOTICEABLE / 2
    ):
        return None
    at = evidence.at(lambda stack: stack.section is Section.BACKWARD)
    return Finding(
        waited * (1 - 1 / passes),
        f"Gradients are exchanged after each of a step's {passes} backward passes{at}, where"
        f" once would do.",
        evidence.fix("no_sync", "Exchange gradients only after a step's last backward pass."),
        saved=max(evidence.saves(change, passes) for change in ("bandwidth", "latency")),
        explains=("saturated_link", "round_trips"),
    )


def _passes_per_step(evidence: Evidence) -> int:
    steps = evidence.run.steps
    return (
        round(steps.backward_passes / steps.count)
        if steps and steps.backward_passes and steps.count
        else 1
    )


def packet_loss(evidence: Evidence) -> Finding | None:
    if (share := evidence.path.lossy) < _WAITING:
        return None
    lossy = evidence.run.lossy_flows()
    flow = evidence.run.flows.loc[lossy.index[int(lossy.part.argmax())]]
    return Finding(
        share,
        f"{lossy.retransmits.sum() / lossy.sent_segments.sum():.1%} of the segments from"
        f" {flow.local} to {flow.remote} and others are sent again, with no queue on the path.",
        "Find where packets are dropped: look at the ports' error counters (`ethtool -S`), the"
        " cables, the MTU and any rate limit. A faster link will not help.",
        flow.node,
        explains=("saturated_link", "wrong_interface", "round_trips", "window_limited"),
    )


def _crossing_flows(evidence: Evidence) -> pd.DataFrame:
    """The flows between nodes, the busiest first."""
    flows = evidence.run.flows
    flows = flows[~flows.loopback.astype(bool) & flows.user.notna()]
    return flows.loc[(flows.sent_bytes + flows.received_bytes).sort_values(ascending=False).index]


def _ceiling(evidence: Evidence, node: str) -> float:
    run = evidence.run
    return least_link_rate(run.flows, run.flow_bins_in_window(), node, run.grid)


def wrong_interface(evidence: Evidence) -> Finding | None:
    flows = _crossing_flows(evidence)
    if not saturated_link(evidence) or pd.isna(flows.iloc[0].peer_node):
        return None
    flow = flows.iloc[0]
    nodes = {node.name: node for node in evidence.run.nodes}
    links, far_links = nodes[flow.node].links, nodes[flow.peer_node].links
    for used in links[links.address == address_of(flow.local)].to_dict("records"):
        for spare in links[links.moved_bytes < NEGLIGIBLE_SHARE * used["moved_bytes"]].to_dict(
            "records"
        ):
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
            delivered = _ceiling(evidence, flow.node)
            if reaches and (spare["speed_mbit"] > used["speed_mbit"] or claimed > 10 * delivered):
                return Finding(
                    evidence.path.transfer,
                    f"Traffic fills {used['name']} on {flow.node}, while {spare['name']} is idle,"
                    f" reaches {flow.peer_node} and claims {bit_rate(claimed)}.",
                    f"Try {spare['name']}: set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to it, and"
                    f" give the launcher addresses in {network}.",
                    flow.node,
                    saved=evidence.saves("bandwidth", max(claimed / delivered, 2)),
                )
    return None


def hot_server(evidence: Evidence) -> Finding | None:
    servers = evidence.run.having(Role.SERVER)
    loads = [evidence.run.rate(evidence.run.traffic[server].job_bytes) for server in servers]
    if len(servers) < 2 or max(loads) * len(loads) <= _HOT * sum(loads):
        return None
    server, part = servers[loads.index(max(loads))], max(loads) / sum(loads)
    waited = evidence.path.transfer + evidence.causes.share(via=Via.PROVIDER, process=server)
    return Finding(
        share := waited * (1 - 1 / len(servers) / part),
        f"One of {len(servers)} servers, {server.name}, carries {percent(part)} of their bytes.",
        "Partition the largest variables, so that every server holds a part of each.",
        server.node,
        saved=share,
        explains=("saturated_link",),
    )


def nagle_stall(evidence: Evidence) -> Finding | None:
    run = evidence.run
    stalls = run.flow_bins_in_window().groupby("flow").nagle_s.sum()
    if not stalls.any():
        return None
    flow = run.flows.loc[stalls.index].iloc[int(stalls.argmax())]
    waited = evidence.causes.share(bottleneck=Bottleneck.NETWORK)
    return Finding(
        share := min(stalls.sum() / run.window.length_s, waited),
        f"Small writes from {flow.local} to {flow.remote} are held until a delayed ACK arrives,"
        " about 40 ms each.",
        "Set TCP_NODELAY on the socket, or send each message in one write.",
        flow.node,
        saved=share,
        explains=("saturated_link",) * bool(2 * share > waited),
    )


def round_trips(evidence: Evidence) -> Finding | None:
    nagle = nagle_stall(evidence)
    share = evidence.path.latency - (nagle.share if nagle else 0)
    if share < _WAITING or (nagle and nagle.share > share):
        return None
    rates = {p: evidence.run.rate(traffic.messages) for p, traffic in evidence.run.traffic.items()}
    talker = max(rates, key=rates.__getitem__)
    return Finding(
        share,
        f"The link is mostly empty while {talker.name} trades about"
        f" {rates[talker]:,.0f} small messages a second"
        f"{evidence.hottest_line(Activity.PARAMETER_EXCHANGE)}.",
        "Fuse small messages or collectives, ten or more into one, or put the nodes closer"
        " together.",
        talker.node,
        saved=evidence.saves("latency", 10) * share / evidence.path.latency,
    )
