"""The tables of a run's flows, ledger and machines."""

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import ProcessLifetime
from mlprobe.analyzers.tables.flow_kinds import flow_kinds


def flow_table(attribution: Attribution) -> pd.DataFrame:
    flows, udp = attribution.run.flows, attribution.run.udp_flows
    table = flows[["node", "local", "remote", "sent_bytes", "received_bytes"]].assign(
        pid=pd.array([owner.pid if owner else None for owner in flows.owner], dtype="Int64"),
        peer_node=flows.peer_node,
        kind=pd.Series(flow_kinds(attribution), flows.index, dtype=object),
        loopback=flows.loopback.astype(bool),
        rtt_us=flows.rtt_us,
        retransmits=flows.retransmits,
        # A connection between two recorded processes has two rows. Totals take only the first.
        first_end=(flows.twin < 0) | (flows.twin > flows.index),
        protocol="tcp",
    )
    if len(udp):
        both = pd.concat([table, udp] if len(table) else [udp], ignore_index=True)
        table = both.reindex(columns=table.columns).astype({"retransmits": "Int64"})
    moved = table.sent_bytes + table.received_bytes
    order = moved[moved > 0].sort_values(ascending=False, kind="stable").index
    return table.loc[order].reset_index(drop=True)


def ledger_table(costs: Costs) -> pd.DataFrame:
    """The workers' time during training, by cell."""
    rows = [
        (str(c.activity), str(c.enclosing or ""), str(c.resource), share * costs.whole_s, share)
        for c, share in costs.by(lambda cost: cost.own.cell).most_common()
    ]
    return pd.DataFrame(rows, columns=["activity", "enclosing", "resource", "seconds", "share"])


def _peak_rss_bytes(lives: list[ProcessLifetime]) -> int:
    """At most: processes that were alive together may have peaked apart, and may share pages."""
    births = [(life.start_s, False, life.peak_rss_bytes) for life in lives]
    deaths = [(life.end_s, True, -life.peak_rss_bytes) for life in lives]
    return int(np.cumsum([change for *_, change in sorted(births + deaths)]).max(initial=0))


def node_table(run: Run) -> pd.DataFrame:
    """The machines. Agents that share one are listed as one."""
    hosts = pd.DataFrame(
        {
            "node": node.name,
            "cores": node.header.cores,
            "quota_cores": node.machine.quota_cores or np.nan,
            "memory_bytes": node.header.memory_bytes,
            "peak_rss_bytes": _peak_rss_bytes(node.lives) or np.nan,
            "kernel": node.header.kernel,
            "addresses": node.header.addresses,
            "complete": node.closed,
            "recording_cpu_s": np.nan if node.cost_cpu_s is None else node.cost_cpu_s,
        }
        for node in run.nodes
    ).groupby("node", sort=False)
    sums = hosts[["recording_cpu_s", "peak_rss_bytes"]].sum(min_count=1)
    return hosts.first().assign(complete=hosts.complete.all(), **sums).reset_index()
