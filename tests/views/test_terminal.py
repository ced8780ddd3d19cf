"""The closing summary."""

import io
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.console import Console

from mlprobe.views.terminal.breakdowns import print_breakdowns
from mlprobe.views.terminal.verdict_panel import print_summary
from tests.views.samples import HOSTILE, SPELLED, changed, summary_alone, with_advice, with_steps


def printed(analysis, width=80, height=24, report=Path("reports/run/report.html")):
    console = Console(file=io.StringIO(), width=width, height=height)
    print_summary(analysis, report, console)
    return console.file.getvalue()


@pytest.mark.parametrize("fix", ["Compress the gradients.", "A very long piece of advice. " * 80])
def test_it_fits_80_by_24_with_a_row_left_for_the_prompt(analysis, fix):
    lines = printed(with_advice(analysis, fix)).splitlines()
    assert len(lines) <= 23
    assert max(map(len, lines)) <= 80


def test_it_answers_the_four_questions_in_order_before_the_details(analysis):
    text = printed(with_steps(with_advice(analysis)))
    expected = [
        "Speed  181 loop iterations, median 100 ms",
        f"Cause  {analysis.summary.verdict.headline[:50]}",
        f"█ network {analysis.summary.verdict.share:.0%}",
        "Do     Compress the gradients.",
        "Gain   Not predicted. The problem took 9.0 s of this run.",
        "Twice the bandwidth would save 30%",
        "dist.all_reduce(gradients)",
    ]
    assert sorted(expected, key=text.index) == expected
    assert "No straggler" not in text


def test_the_bar_is_as_long_as_its_shares(analysis):
    causes = dict.fromkeys(analysis.summary.causes, 0) | {"network": 0.25, "cpu": 0.75}
    first, second = re.search("(█+)(▒+)", printed(changed(analysis, causes=causes))).groups()
    assert len(first) == round(len(first + second) / 4)


def test_one_breakdown_is_shown_and_never_one_of_a_single_colour(analysis):
    assert re.findall(r"by (\w+):", printed(analysis)) == ["cause"]
    only_network = dict.fromkeys(analysis.summary.causes, 0) | {"network": 1}
    one_cause = changed(analysis, causes=only_network)
    assert re.findall(r"by (\w+):", printed(one_cause)) == ["activity"]
    only_compute = dict.fromkeys(analysis.summary.activities, 0) | {"compute": 1}
    assert "█" not in printed(changed(one_cause, activities=only_compute, sections=None))


def test_a_flag_prints_every_breakdown(analysis):
    console = Console(file=io.StringIO(), width=100)
    print_breakdowns(analysis.summary, console)
    text = console.file.getvalue()
    assert {"cause", "activity", "resource"} <= set(re.findall(r"(?m)^By (\w+):", text))
    share = analysis.summary.activities["parameter_exchange"]
    assert re.search(rf"parameter exchange +{share:.0%}", text)


def test_a_failure_comes_first(analysis):
    verdict = analysis.summary.verdict.as_dict() | {"headline": "Failed with exit code 3."}
    failed = changed(with_steps(analysis), exit_code=3, verdict=verdict)
    assert "Alert  Failed with exit code 3." in printed(failed).splitlines()[1]


@pytest.mark.parametrize(("full_in_s", "comes_first"), [(540, True), (90_000, False)])
def test_memory_that_is_about_to_run_out_comes_first(analysis, full_in_s, comes_first):
    summary = analysis.summary.as_dict()
    memory = [node | {"full_in_s": full_in_s} for node in summary["memory"]]
    leak = dict.fromkeys(["node", "cost_s", "fix"])
    leak |= {"kind": "memory_growth", "message": "Memory keeps growing."}
    leaking = changed(analysis, memory=memory, findings=[*summary["findings"], leak])
    assert ("Memory keeps growing." in printed(leaking).splitlines()[1]) == comes_first


def test_confidence_below_high_says_why_however_little_room_there_is(analysis):
    advised = with_advice(with_steps(analysis), "Some long advice. " * 30)
    doubts = {"confidence": "low", "doubts": ["There are few samples."]}
    text = printed(changed(advised, verdict=advised.summary.verdict.as_dict() | doubts))
    assert "Doubt  There are few samples." in text


def test_a_taller_terminal_gets_phases_stages_and_flows(analysis):
    text = printed(with_advice(analysis), height=60)
    for expected in ("Input-bound at first.", "treeAggregate at train.py:9", "on node0 → rank 1"):
        assert expected in text


def test_empty_parts_are_left_out(analysis):
    summary = analysis.summary.as_dict() | {"what_if": [], "findings": [], "phases": []}
    text = printed(changed(analysis, **summary))
    assert not any(title in text for title in ("Gain", "Also", "stages", "phases"))


def test_a_summary_without_tables_or_an_end_is_printed(analysis):
    text = printed(summary_alone(analysis))
    assert "Longest stages" in text
    assert "cut short" in text


def test_the_jobs_words_stay_text(hostile):
    given = replace(with_advice(hostile, HOSTILE), notes=[HOSTILE])
    text = printed(given, width=100, height=80, report=Path(HOSTILE))
    assert "\x1b" not in text
    assert f"Do     {SPELLED}" in text
    assert f"Report: {SPELLED}" in text


@pytest.mark.parametrize(("sensor", "resource"), [("cgroup", "cpu_queue"), ("python_gc", "cpu")])
def test_a_sensor_that_explains_one_resource_is_missed_only_if_that_matters(
    analysis, sensor, resource
):
    missing = {"node": "node0", "name": sensor, "state": "off", "reason": "It is not here."}
    for leading, warned in ((resource, True), ("network", False)):
        resources = dict.fromkeys(analysis.summary.as_dict()["resources"], 0) | {leading: 1}
        summary = analysis.summary.as_dict() | {"sensors": [missing], "resources": resources}
        assert ("It is not here." in printed(changed(analysis, **summary))) == warned
