"""Steps, sections, memory and advice, in every view."""

import json

from mlprobe.views.exports.perfetto import write_trace
from mlprobe.views.html import report_page
from mlprobe.views.live.frame import status_line
from tests.views.samples import HOSTILE, SPELLED, changed, with_advice, with_steps
from tests.views.test_live_frame import drawn, snapshot_of
from tests.views.test_terminal import printed


def test_the_closing_summary_has_them_all_on_one_screen(analysis):
    text = printed(with_steps(analysis))
    assert len(text.splitlines()) <= 23
    for expected in ("181 loop iterations, median 100 ms", "Time   █", "Slowest lines"):
        assert expected in text
    assert "Memory 1.1 GB" in text and "With other" in text
    plenty = [node | {"peak_used_bytes": 2**30} for node in analysis.summary.as_dict()["memory"]]
    assert "Memory" not in printed(changed(analysis, memory=plenty))
    assert "step 100 on rank 0  checkpoint at train.py:31" in printed(with_steps(analysis), 80, 40)


def test_code_to_paste_keeps_its_lines(analysis):
    code = "# Before the training loop:\nif ready:\n    gc.freeze()"
    verdict = analysis.summary.verdict.as_dict() | {"advice": "Freeze.", "change": code}
    advised = changed(analysis, verdict=verdict)
    assert code in printed(advised)
    assert code in report_page.render(advised)


def test_the_advice_is_said_once_and_a_fix_has_its_saving(analysis):
    findings = [
        {
            "kind": kind,
            "node": None,
            "cost_s": 5,
            "message": "Slow.",
            "fix": fix,
            "saved_share": 0.3,
        }
        for kind, fix in (("hot_line", "Hoist it."), ("slow_input", "Add loaders."))
    ]
    for advice, finding in (("Add loaders.", 1), ("Evaluate less.", None)):
        verdict = analysis.summary.verdict.as_dict() | {"advice": advice, "finding": finding}
        advised = changed(analysis, findings=findings, verdict=verdict)
        for text in (printed(advised), report_page.render(advised)):
            assert (text.count(advice), "bout 30%" in text) == (1, True)
            assert "Hoist it." not in text[: text.index(advice)]


def test_the_live_view_shows_progress_and_the_time_left(analysis):
    snapshot = snapshot_of(with_steps(analysis), nodes=2)
    assert "loop iteration 181 of 1,000 · 90.5 s left" in drawn(snapshot)
    assert "Memory 1.1 GB" in drawn(snapshot)
    assert "90.5 s left" in status_line(snapshot)


def test_the_report_charts_both_on_a_phone_and_the_jobs_words_stay_text(hostile, open_page):
    report = report_page.render(with_steps(with_advice(hostile), HOSTILE))
    page = open_page(report, viewport={"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert SPELLED in page.inner_text("#slowest")
    legend = page.inner_text("#steps .legend")
    assert "forward" in legend and "unknown" not in legend
    drawn_points = "id => echarts.getInstanceByDom(document.querySelector(`#${id} .chart`))"
    drawn_points += ".getOption().series[0].data"
    assert len(page.evaluate(drawn_points, "steps")) == 19
    assert {held for _, held in page.evaluate(drawn_points, "memory")} == {2**30}


def test_the_trace_has_steps_sections_and_memory(analysis, tmp_path):
    write_trace(with_steps(analysis), tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    def named(*names):
        return [event for event in events if event["name"] in names]

    assert sum(event["args"]["count"] for event in named("step", "steps")) == 181
    (slow,) = named("step 100")
    assert slow["ts"] == round(analysis.summary.started_unix_s * 1e6) + 10**7
    assert slow["dur"] == 2 * 10**6
    assert {event["args"]["value"] for event in named("rank 0 memory bytes")} == {2**30}
    assert "rank 0 section" in {event["args"]["name"] for event in named("thread_name")}
