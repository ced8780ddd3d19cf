"""The Prometheus file's text and its dashboard, held to Prometheus's own `promtool`."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.live.totals import Totals
from mlprobe.recording.reader import read
from mlprobe.views.exports import prometheus
from mlprobe.views.exports.prometheus import Sample
from tests.corpus.case import RECORDINGS
from tests.harness import mlprobe, require_program
from tests.views.samples import HOSTILE

DOCS = Path(__file__).parents[2] / "docs"


def promtool(*arguments, text=None):
    require_program("promtool")
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def lines_of(run, *samples, running=1, at=0, pid=1):
    state = [Sample("running", running), Sample("updated_timestamp_seconds", at)]
    writer = prometheus.labels(run=run, node="node0", pid=pid)
    return [prometheus.line(writer, sample) for sample in (*state, *samples)]


@pytest.fixture(scope="module")
def node():
    path = min((RECORDINGS / "torch_slow_link").glob("*.mlprobe"))
    totals = Totals(path)
    totals.poll()
    return totals, analyze_paths([path], map)


@pytest.fixture(scope="module")
def whole(node):
    totals, analysis = node
    # This job's steps were timed in groups, which gives no percentile.
    summary = replace(analysis.summary, steps=replace(analysis.summary.steps, p95_s=0.27))
    samples = [*prometheus.of_totals(totals, True), *prometheus.of_summary(summary)]
    own = lines_of(f'{HOSTILE}\\"\n\u2028', Sample("exit_code", -9), *samples)
    return prometheus.merged("", own, [], 0)


def test_promtool_takes_every_metric_whatever_the_run_is_called(whole):
    promtool("check", "metrics", text=whole)
    assert set(re.findall(r"^mlprobe_(\w+)", whole, re.MULTILINE)) == set(prometheus.METRICS)


def test_every_metric_is_documented():
    documented = set(re.findall(r"`mlprobe_(\w+)`", (DOCS / "prometheus.md").read_text()))
    assert documented == set(prometheus.METRICS)


def test_totals_are_the_reports_wherever_the_writes_fell(node, tmp_path):
    whole, analysis = node
    content, totals = whole.path.read_bytes(), Totals(tmp_path / "growing")
    for size in range(0, len(content) + 997, 997):
        totals.path.write_bytes(content[:size])
        totals.poll()
    usage = analysis.tables["usage"]
    assert totals.closed
    assert totals.sent_bytes == [usage.sent_bytes.sum(), usage.loopback_bytes.sum()]
    assert totals.received_bytes[0] == usage.received_bytes.sum()
    assert totals.cpu_s == pytest.approx(usage.cpu_s.sum(), rel=0.05)
    assert totals.peak_used_bytes == analysis.summary.memory[0].peak_used_bytes


def test_cpu_time_takes_in_children_too_brief_to_be_seen():
    totals = Totals(next((RECORDINGS / "pool_each_generation").glob("*.mlprobe")))
    totals.poll()
    root = read(totals.path)["usage"].query("process == 0").iloc[-1]
    assert totals.cpu_s == pytest.approx((root.cpu_us + root.children_cpu_us) / 1e6, rel=0.01)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text('a\\"\n\r\u2028\udcff{}, =#é'), st.floats(allow_nan=False, allow_infinity=False))
def test_another_writers_lines_are_kept_whatever_its_name(run, value):
    theirs = lines_of(run, Sample("resource_ratio", value, {"resource": run}), pid=2)
    text = prometheus.merged(prometheus.merged("", theirs, [], 0), lines_of("own"), [], 1)
    assert prometheus.is_ours(text)
    assert {row for row in text.split("\n") if row.startswith("mlprobe")} == {
        *theirs,
        *lines_of("own"),
    }


@pytest.mark.parametrize(
    ("now", "left"), [(30, {"killed", "ended"}), (100, {"ended"}), (700, set())]
)
def test_a_writer_that_has_gone_is_dropped_and_one_that_ended_later(now, left):
    own = lines_of("own")
    before = prometheus.merged(
        "", [*lines_of("killed"), *lines_of("ended", running=0), *own], [], 0
    )
    assert set(re.findall(r'run="(\w+)"', prometheus.merged(before, [], own, now))) == left


def test_the_dashboards_queries_parse_and_name_only_what_we_write(whole, tmp_path):
    assert mlprobe("export", "--to", "grafana", cwd=tmp_path).stdout == "mlprobe-grafana.json\n"
    text = (tmp_path / "mlprobe-grafana.json").read_text()
    written = set(re.findall(r"^mlprobe_\w+", whole, re.MULTILINE))
    assert set(re.findall(r"mlprobe_\w+", text)) <= written
    targets = [target for panel in json.loads(text)["panels"] for target in panel["targets"]]
    queries = [target["expr"].replace("$__rate_interval", "1m") for target in targets]
    rules = [{"record": f"query:{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")

    # Prometheus's engine runs them on our own lines, which then go stale.
    rows = [row.rpartition(" ") for row in whole.split("\n") if row.startswith("mlprobe")]
    series = [{"series": name, "values": f"{value}+0x10"} for name, _, value in rows]
    queries = [re.sub(r"\$(run|node)", ".*", query) for query in queries]
    stale = [query for query in queries if "rate(" not in query and "vector(0)" not in query]
    checks = [
        *({"expr": f"absent({query})", "eval_time": "1m"} for query in queries),
        *({"expr": query, "eval_time": "2m"} for query in stale),
    ]
    test = {"interval": "15s", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")
    assert len(stale) > 5
