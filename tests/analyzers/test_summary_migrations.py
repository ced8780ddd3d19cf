"""Files that earlier releases wrote. The study is one run of the one that the second published."""

import json
from pathlib import Path

import pytest
from markupsafe import escape

from mlprobe.analyzers.summary_migrations import summary_from
from mlprobe.compare.runs import summaries_at
from mlprobe.study import journal as journals
from mlprobe.study.overview import overview
from mlprobe.views.study import write_study
from mlprobe.views.wording.story import story_of

RELEASED = Path(__file__).with_name("released")
PUBLISHED = Path(__file__).parents[2] / "reports" / "published-study"


def second_summary():
    return json.loads((RELEASED / "second-summary.json").read_text())


def times_told(story, sentence):
    told = [story.advice or "", *story.evidence, *(fix for _, fix in story.others)]
    return sum(sentence in text for text in told)


def test_the_advised_finding_is_told_once_as_the_advised_one():
    [summary] = summaries_at(RELEASED / "second-summary.json", [])
    story = story_of(summary)
    assert story.found.kind == "saturated_link"
    assert story.gain == "About 41% of training time. That is predicted, not measured."
    assert story.others == []
    assert (summary.verdict.remedy, summary.verdict.effect) == (None, None)


def test_a_fix_that_several_findings_gave_is_told_once():
    fields = second_summary()
    [advised] = fields["findings"]
    other = advised | {"kind": "other", "fix": "Wait."}
    fields["findings"] = [other, advised, advised | {"kind": "again"}, other]
    fields["verdict"]["evidence"].append(advised["fix"])
    story = story_of(summary_from(fields))
    assert story.found.kind == "saturated_link"
    assert [finding.kind for finding, _ in story.others] == ["other", "again", "other"]
    assert times_told(story, advised["fix"]) == times_told(story, "Wait.") == 1


def test_no_advice_is_not_the_advice_of_a_finding_without_a_fix():
    fields = second_summary()
    fields["verdict"]["advice"] = fields["findings"][0]["fix"] = None
    assert summary_from(fields).verdict.finding is None


def test_workers_are_counted_where_the_first_release_did_not_say():
    [summary] = summaries_at(RELEASED / "first-summary.json", [])
    assert (summary.workers, summary.verdict.bottleneck) == (2, "network")


def test_what_a_stage_called_tasks_were_attempts():
    times = dict.fromkeys(["run_s", "cpu_s", "gc_s", "deserialize_s"], 1.0)
    stage = {"id": 0, "attempt": 0, "shuffle_read_bytes": 0, "shuffle_write_bytes": 0, "tasks": 7}
    [stage] = summary_from(second_summary() | {"stages": [stage | times]}).stages
    assert (stage.attempts, stage.tasks) == (7, None)


@pytest.mark.parametrize("name", ["first-summary.json", "second-summary.json"])
def test_a_summary_of_today_is_left_as_it_is(name):
    [summary] = summaries_at(RELEASED / name, [])
    assert summary_from(summary.as_dict()) == summary


def test_a_released_study_is_drawn_and_saved_whole(tmp_path):
    journal = journals.load(RELEASED / "study")
    [run] = journal.runs
    write_study(overview(journal), tmp_path)
    page = (tmp_path / "runs" / f"{run.name}.html").read_text()
    story = story_of(run.figures.summary)
    assert page.count(str(escape(story.advice.partition("`")[0]))) == 1
    assert story.gain in page
    assert run.figures.summary.steps.bytes_per_step is None
    journals.save(journal, tmp_path)
    assert journals.load(tmp_path) == journal


def test_every_published_run_tells_its_advice_once():
    stories = [story_of(run.figures.summary) for run in journals.load(PUBLISHED).runs]
    assert any(story.found for story in stories)
    assert {times_told(story, story.advice) for story in stories if story.advice} == {1}
