"""What the charts are drawn from keeps its totals, however far it is cut down."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.generate import Job, generate
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.analyzers.tables.flames import flames
from mlprobe.analyzers.tables.matrix import ELSEWHERE, traffic_matrix
from mlprobe.analyzers.tables.timeline import stretches, timeline

quick = settings(derandomize=True, deadline=None, max_examples=20)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return tables_of(analyze_paths([generate(tmp_path_factory.mktemp("run"), Job(nodes=3), 23)]))


@quick
@given(st.integers(1, 4000))
def test_a_coarser_timeline_keeps_each_workers_time_and_the_traffic(tables, most):
    chart = timeline(tables, most)
    bins = len(chart["usage"][0]["cores"])
    assert bins == 1 or bins * len(chart["lanes"]) * len(chart["keys"]["activities"]) <= most
    spans_s = np.diff(np.minimum(np.arange(bins + 1) * chart["step_s"], chart["end_s"]))
    for lane in chart["lanes"]:
        assert np.min(lane["activities"]) >= 0
        assert np.sum(lane["activities"], axis=0).max() <= 100
        own = tables["activities"][tables["activities"].node == lane["node"]]
        expected = own[chart["keys"]["activities"]].sum().tolist()
        assert lane["activities"] @ spans_s / 100 == pytest.approx(expected, abs=0.23)
    sent = chart["usage"][0]["sent_bytes_per_s"] @ spans_s
    assert sent == pytest.approx(tables["usage"].sent_bytes.sum())


@quick
@given(st.integers(0, 50))
def test_folding_small_stacks_keeps_each_workers_time_under_each_activity(tables, most):
    chart = flames(tables, most)
    seconds = Counter()
    for _, process, activity, time_s in chart["samples"]:
        seconds[chart["processes"][process]["node"], activity] += time_s
    expected = tables["code"].groupby(["node", "activity"]).seconds.sum().to_dict()
    assert dict(seconds) == pytest.approx(expected, abs=0.002)
    assert len(chart["samples"]) <= most + len(expected)
    assert all(parent < box for box, (parent, _) in enumerate(chart["boxes"]))


hosts, counts = st.integers(1, 9), st.integers(1, 10**12)


@quick
@given(
    st.lists(st.tuples(hosts, hosts, counts, counts, st.booleans()), min_size=1), st.integers(2, 9)
)
def test_the_matrix_counts_each_byte_once_whether_one_end_or_both_were_seen(connections, most):
    flows = []
    for port, (near, far, sent, received, both) in enumerate(connections):
        ends = f"10.0.0.{near}:{port}", f"10.0.0.{far}:9000"
        flows += [(*ends, sent, received, True), *[(*ends[::-1], received, sent, False)] * both]
    table = pd.DataFrame(
        flows, columns=["local", "remote", "sent_bytes", "received_bytes", "first_end"]
    )
    table = table.assign(node=None, peer_node=None, loopback=False)
    matrix = traffic_matrix({"flows": table, "nodes": pd.DataFrame({"node": []})}, most)
    assert sum(cell[2] for cell in matrix["cells"]) == sum(c[2] + c[3] for c in connections)
    assert len(matrix["nodes"]) <= most
    if ELSEWHERE not in matrix["nodes"]:
        first = matrix["nodes"].index(f"10.0.0.{(host := connections[0][0])}")
        expected = sum(c[2] * (c[0] == host) + c[3] * (c[1] == host) for c in connections)
        assert sum(cell[2] for cell in matrix["cells"] if cell[0] == first) == expected


def test_a_stretch_ends_with_a_new_leader_a_gap_or_another_process():
    rows = [(1, 0, 0.75), (1, 1, 1.0), (1, 2, 0.0), (1, 4, 0.0), (2, 5, 0.0)]
    table = pd.DataFrame(
        {"node": "n", "pid": pid, "start_s": start_s, "end_s": start_s + 1, "a": a, "b": 1 - a}
        for pid, start_s, a in rows
    )
    assert stretches(table, ("a", "b"))[["leader", "start_s", "end_s", "a"]].values.tolist() == [
        ["a", 0, 2, 0.875],
        ["b", 2, 3, 0],
        ["b", 4, 5, 0],
        ["b", 5, 6, 0],
    ]
