"""Each connection once, from the end that sent more, with the names of the recorded ends."""

from typing import Any, NamedTuple

import pandas as pd

from mlprobe.analyzers.summary import Summary, records


class End(NamedTuple):
    name: str  # such as "rank 1 on node1". Empty for an end that was not recorded
    address: str


class DirectedFlow(NamedTuple):
    sender: End
    receiver: End
    sent_bytes: int
    returned_bytes: int
    is_reversed: bool  # in a capture, the receiver then opened it
    row: dict[str, Any]  # of the table of flows


class BusiestFlows(NamedTuple):
    flows: list[DirectedFlow]
    number: int  # of all, listed or not
    total_bytes: int


def busiest_flows(flows: pd.DataFrame, summary: Summary, most: int) -> BusiestFlows:
    once = flows[flows.first_end.astype(bool)]
    rows = records(once.head(most))
    far_ends = records(flows[flows.local.isin([row["remote"] for row in rows])])
    pids = {(end["node"], end["local"], end["remote"]): end["pid"] for end in far_ends}
    processes = {(process.node, process.pid): process for process in summary.processes}

    def end(node: Any, pid: Any, address: str) -> End:
        if not isinstance(node, str) or summary.is_capture:
            return End("", address)
        if pd.isna(pid) or not (process := processes.get((node, pid))):
            return End(node, address)
        who = f"{process.role} {process.pid}" if process.rank is None else f"rank {process.rank}"
        return End(f"{who} on {node}", address)

    listed = []
    for row in rows:
        near = end(row["node"], row["pid"], row["local"])
        far_pid = pids.get((row["peer_node"], row["remote"], row["local"]))
        far = end(row["peer_node"], far_pid, row["remote"])
        out, back = row["sent_bytes"], row["received_bytes"]
        if out >= back:
            listed.append(DirectedFlow(near, far, out, back, False, row))
        else:
            listed.append(DirectedFlow(far, near, back, out, True, row))
    return BusiestFlows(listed, len(once), int(once.sent_bytes.sum() + once.received_bytes.sum()))
