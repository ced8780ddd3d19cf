"""What the first screen chooses to say."""

import pytest

from mlprobe.analyzers import findings
from mlprobe.analyzers.summary import Stage
from mlprobe.analyzers.tables import gains
from mlprobe.analyzers.tables.stage_chart import stage_chart
from mlprobe.views.html import manual, report_page
from tests.corpus.story import faults_of
from tests.views.samples import changed, stage, with_advice
from tests.views.test_terminal import printed


def what_ifs(analysis, *rows):
    keys = ("change", "factor", "saved_share", "reason")
    given = [dict(zip(keys, row, strict=False)) | {"label": f"{row[0]} {row[1]}"} for row in rows]
    return changed(analysis, what_if=given)


def test_no_row_goes_to_a_trifle_or_to_a_bolder_change_that_adds_one(analysis):
    summary = what_ifs(
        analysis,
        *(("bandwidth", 0.5, -0.02), ("bandwidth", 2, 0.2), ("bandwidth", 4, 0.3)),
        *(("bandwidth", None, 0.32), ("cpu", 2, 0.03), ("input", None, 0.0)),
    ).summary
    assert [row.label for row in gains.worthwhile(summary)] == ["bandwidth 4", "bandwidth 2"]
    assert [row.label for row in gains.mildest(summary)] == ["bandwidth 2"]
    assert [row.label for row in gains.trifles(summary)] == ["cpu 2", "input None"]
    assert gains.setbacks(summary) == []


def test_a_refusal_is_given_once(analysis):
    refused = what_ifs(analysis, *((name, 2, None, "It was not seen.") for name in "abc"))
    predicted = with_advice(analysis).summary.as_dict()["what_if"][:1]
    refused = changed(refused, what_if=predicted + refused.summary.as_dict()["what_if"])
    assert report_page.render(changed(refused, findings=[])).count("It was not seen.") == 1


def test_that_faster_cpus_halve_a_cpu_bound_job_gets_no_row(analysis):
    summary = what_ifs(analysis, ("cpu", 2, 0.49), ("input", None, 0.2)).summary
    assert [row.change for row in gains.alternatives(summary)] == ["input"]


def test_a_summary_without_causes_shows_the_next_breakdown(analysis):
    older = changed(analysis, causes=None)
    assert "by activity" in printed(older) and "by cause" not in printed(older)
    assert analysis.summary.verdict.headline in report_page.render(older)


def test_every_kind_of_finding_has_its_section_in_the_manual():
    assert manual.sections().keys() == findings.KINDS


def test_stages_that_overlap_get_rows_of_their_own_and_gaps_lie_between():
    spans = [(1, 5), (2, 3), (4, 6), (8, 9), (None, None)]
    chart = stage_chart([Stage(**stage(n, *span)) for n, span in enumerate(spans)])
    assert [bar[:3] for bar in chart["stages"]] == [(1, 5, 0), (2, 3, 1), (4, 6, 1), (8, 9, 0)]
    assert chart["gaps"] == [(6, 8)]


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ({"headline": "Network-bound: 3% of training."}, "figure is not the bar's"),
        ({"bridge": "Workers spend 1% running and 2% otherwise."}, "does not add up"),
        ({"advice": None}, "nothing to do"),
        ({"advice": "Speed up the server."}, "'the server'"),
        ({"evidence": ["pid 1 on node0 is slow."]}, "no pid 1"),
    ],
)
def test_the_corpus_notices_a_story_that_does_not_hold(analysis, words, fault):
    summary = analysis.summary.as_dict()
    assert faults_of(summary) == []
    assert fault in str(faults_of(summary | {"verdict": summary["verdict"] | words}))


def test_the_corpus_notices_a_network_wait_on_one_node(analysis):
    assert "for the network" in str(faults_of(analysis.summary.as_dict() | {"flows": []}))
