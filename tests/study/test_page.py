"""The page, drawn from the published study and opened in a browser."""

from pathlib import Path

import pytest

from mlprobe.study import journal as journals
from mlprobe.study.overview import overview
from mlprobe.study.presets import preset
from mlprobe.views import study as view
from tests.views.conftest import browser, open_page  # noqa: F401

PUBLISHED = Path(__file__).parents[2] / "reports" / "published-study"
HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def journal():
    return journals.load(PUBLISHED)


def test_the_published_study_is_the_full_preset_and_its_page_is_of_its_data(journal):
    wanted = preset(quick=False, repeats=None, shaped=True)
    names = {cell.name_of(n + 1) for cell, count in wanted.items() for n in range(count)}
    assert {run.name for run in journal.runs if run.figures} == names
    page, study = (PUBLISHED / "index.html").read_text(), overview(journal)
    assert 'href="runs/' not in page  # those pages are not kept
    for claim in study["claims"]:
        assert all(f"<b>{c.figure}</b><small>{c.interval}" in page for c in claim.checks)


def test_a_runs_page_gives_the_traffic_that_its_row_in_the_table_does(journal, tmp_path):
    name = "spark_logreg_10gbit_2w_1"
    journal.runs = [run for run in journal.runs if run.name == name]
    index = view.write_study(overview(journal), tmp_path).read_text()
    # Two workers of 500 rows each trade 10,000 floats both ways, beside Spark's own messages.
    assert '<td class="n">102 B<small>' in index
    page = (tmp_path / "runs" / f"{name}.html").read_text()
    assert 'Bytes per sample</td><td class="n">102 B<' in page
    assert "exchanged in each" not in page


def test_the_page_draws_its_chart_and_marks_what_went_wrong(journal, open_page):  # noqa: F811
    failed, disturbed, absent = journal.runs[:3]
    failed.figures, failed.error, journal.machine = None, HOSTILE, HOSTILE
    disturbed.figures.other_share, disturbed.figures.idle_share, absent.figures = 0.9, 0, None
    page = open_page(view.render(overview(journal)), viewport={"width": 390, "height": 800})
    assert page.locator(".claim").count() == 6
    assert page.locator(".sweep canvas").count() == 1
    assert page.locator("#cells a.failed").get_attribute("href") == f"runs/{failed.name}.html"
    assert page.locator(f"a[href='runs/{disturbed.name}.html']").inner_text() == "1 disturbed"
    header = page.locator("header").inner_text()
    assert HOSTILE in header and "1 run failed" in header and "1 run still to be made" in header
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_each_run_that_was_made_has_a_page(journal, tmp_path):
    del journal.runs[3:]
    made, failed, absent = journal.runs
    failed.figures, failed.error, absent.figures = None, f"{HOSTILE}\nIts last words", None
    view.write_study(overview(journal), tmp_path)
    pages = {path.stem: path.read_text() for path in (tmp_path / "runs").iterdir()}
    assert pages.keys() == {made.name, failed.name}
    assert made.figures.summary.verdict.headline in pages[made.name]
    assert "Its last words" in pages[failed.name] and HOSTILE not in pages[failed.name]
