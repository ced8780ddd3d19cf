"""The page of `mlprobe predict`, in a browser."""

from benchmarks.predict.accuracy import kept_runs
from benchmarks.predict.jobs import JOBS
from mlprobe.importers.sheets import Machine, Timing
from mlprobe.predict.forecast import forecast
from mlprobe.predict.goal import Goal
from mlprobe.predict.search import rank
from mlprobe.predict.size import advice_on_size
from mlprobe.units import duration
from mlprobe.views.html.forecast_page import render
from tests.views.samples import HOSTILE, SPELLED

_SERIES = "echarts.getInstanceByDom(document.querySelector('.chart')).getOption().series"


def test_the_plot_draws_the_predictions_and_the_measured_runs(open_page):
    timings = [timing for timing, _ in kept_runs(JOBS[0])]
    answer = forecast(timings, [5, 8, 16])
    page = open_page(render(answer, ["runs"]), viewport={"width": 400, "height": 800})
    *_, predicted, measured = (series["data"] for series in page.evaluate(_SERIES))
    assert predicted == [[row["workers"], row["wall_s"]] for row in answer["curve"]]
    assert measured == sorted([t.workers, t.wall_s] for t in timings if t.fraction == 1)
    assert duration(answer["predictions"][1]["wall_s"]) in page.inner_text("#predictions")
    recommended = page.locator("#predictions tr", has_text="stops paying").inner_text()
    assert int(recommended.split()[0]) == answer["scaling"]["workers"] not in (5, 8, 16)
    page.hover(".chart")
    assert "exchange" in page.inner_text(".tip")
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_machines_name_stays_text(open_page):
    machines = [Machine(HOSTILE, 4, 1, 0.2)]
    search = rank([Timing(2, 1, 600, HOSTILE)], machines, [1, 2, 4], Goal(500, 1, "$"))
    page = open_page(render({"search": search, "notes": []}, [HOSTILE]))
    assert SPELLED in page.inner_text("h1")
    assert sum(len(series["data"]) for series in page.evaluate(_SERIES)) == 3
    assert page.locator("img").count() == 0


def test_advice_on_size_has_a_section_for_each_resource(open_page, analysis):
    rows = advice_on_size(analysis)
    page = open_page(render({"size": rows, "notes": []}, ["run"]))
    assert page.locator("section .lead").all_inner_texts() == [row["message"] for row in rows]
