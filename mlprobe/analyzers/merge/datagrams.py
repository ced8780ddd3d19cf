"""UDP flows, which only the packet sensor sees."""

import numpy as np
import pandas as pd

from mlprobe.analyzers.reduce.model import Node
from mlprobe.analyzers.reduce.wire import address_of, is_loopback


def packet_table(nodes: list[Node], name: str) -> pd.DataFrame:
    own = [node.packets[name].assign(node=node.name) for node in nodes if node.packets]
    return pd.concat(own) if own else pd.DataFrame()


def merge_datagrams(nodes: list[Node]) -> pd.DataFrame:
    if (datagrams := packet_table(nodes, "datagrams")).empty:
        return pd.DataFrame()
    how = {"pid": "first", "sent_bytes": "sum", "received_bytes": "sum"}
    flows = datagrams.groupby(["node", "local", "remote"], as_index=False).agg(how)
    addresses = {node.name: node.header.addresses for node in nodes}
    ends = flows[["node", "local", "remote"]].to_numpy()
    loopback = [is_loopback(local, remote, addresses[node]) for node, local, remote in ends]
    keys = [(node * within, *pair) for (node, *pair), within in zip(ends, loopback, strict=True)]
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
