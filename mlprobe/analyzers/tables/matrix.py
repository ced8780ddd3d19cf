"""Who sent how much to whom."""

from collections import Counter
from typing import Any

import pandas as pd

from mlprobe.analyzers.reduce.wire import address_of

ELSEWHERE = "(others)"
# Beyond this, a cell is too small to point at.
_MOST_NODES = 128


def traffic_matrix(
    tables: dict[str, pd.DataFrame], most: int = _MOST_NODES
) -> dict[str, Any] | None:
    """`cells` are [sender, receiver, bytes]. An unrecorded peer goes by its address."""
    flows = tables["flows"]
    flows = flows[flows.first_end.astype(bool)]
    columns = ["node", "local", "remote", "peer_node", "loopback", "sent_bytes", "received_bytes"]
    sent: Counter[tuple[str, str]] = Counter()
    recorded = dict.fromkeys(tables["nodes"].node)
    owner = {
        address_of(local): node
        for node, local in tables["flows"][["node", "local"]].to_numpy()
        if node in recorded
    }
    for node, local, remote, peer, loopback, out, back in flows[columns].to_numpy():
        near = node if node in recorded else address_of(local)
        if not isinstance(peer, str):
            peer = near if loopback else owner.get(address_of(remote), address_of(remote))
        sent[near, peer] += out
        sent[peer, near] += back
    sent = +sent
    if not sent:
        return None

    moved: Counter[str] = Counter()
    for pair, count in sent.items():
        for name in pair:
            moved[name] += count
    kept = dict(moved.most_common(most if len(moved) <= most else most - 1))
    names = [*(n for n in recorded if n in kept), *sorted(n for n in kept if n not in recorded)]
    place = {name: index for index, name in enumerate(names)}
    cells: Counter[tuple[int, int]] = Counter()
    for (sender, receiver), count in sent.items():
        cells[place.get(sender, len(names)), place.get(receiver, len(names))] += int(count)
    return {
        "nodes": names + [ELSEWHERE] * (len(moved) > most),
        "cells": [[*pair, count] for pair, count in cells.items()],
        "total_bytes": cells.total(),
    }
