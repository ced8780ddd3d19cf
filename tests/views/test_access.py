"""Every kind of page, by keyboard alone, by touch on a phone, and under axe-core."""

import re
import sys
from pathlib import Path

import msgspec
import pytest

from benchmarks import capture
from benchmarks.predict.accuracy import kept_runs
from benchmarks.predict.jobs import JOBS
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.compare.comparison import compare
from mlprobe.predict.forecast import forecast
from mlprobe.study import journal as journals
from mlprobe.study.overview import overview
from mlprobe.trials.outcome import Outcome
from mlprobe.views import comparison, study
from mlprobe.views.html import forecast_page, report_page, trials_page
from tests.harness import require, wait_until
from tests.traces.built import data_parallel, folder_of
from tests.views.samples import changed, summary_alone, with_advice, with_steps
from tests.views.test_report import shown_range

AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")  # scripts/test puts it there
PUBLISHED = Path(__file__).parents[2] / "reports" / "published-study"
CORPUS = Path(__file__).parents[1] / "corpus" / "recordings"
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
_GRAVE = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => [id, nodes[0].html, nodes[0].failureSummary])"""
# Boxes that hide some of what they hold, that stick out of the page, or whose words are in shreds.
_CLIPPED = """() => {
    document.querySelectorAll("details").forEach((details) => (details.open = true));
    globalThis.fitTables?.();
    const breaksAWord = (node) =>
        [...(node.data ?? "").matchAll(/(?<!\\S)[A-Za-z]{2,12}(?!\\S)/g)].some((word) => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return new Set([...range.getClientRects()].map(({ top }) => top)).size > 1;
        });
    const width = document.documentElement.clientWidth;
    return [...document.querySelectorAll("main *:not(.chart *)")]
        .filter((box) => {
            const { left, right } = box.getBoundingClientRect();
            if (right - left <= 1 || !box.checkVisibility()) return false;
            const style = getComputedStyle(box);
            const hides = style.overflowX !== "visible" && box.scrollWidth > box.clientWidth + 1;
            const isShredded = box.matches("td, th") && [...box.childNodes].some(breaksAWord);
            return hides || isShredded || left < -1 || right > width + 1;
        })
        .map((box) => box.outerHTML.slice(0, 200));
}"""
_TITLES = "[...document.querySelectorAll('main [title]')].map((box) => box.title)"
_FIGURES_SHOWN = """(chart) => {
    const beside = chart.parentNode.querySelectorAll(".tip, .reading, output");
    return [...beside].filter((box) => box.checkVisibility()).map((box) => box.innerText).join();
}"""


def recording(analysis, _):
    return report_page.render(with_steps(with_advice(analysis)))


def spark_log(analysis, _):
    return report_page.render(summary_alone(analysis))


def traced(*_):
    return report_page.render(
        analyze_paths([Path(__file__).parents[1] / "traces/slow_rank/traces"])
    )


def traced_on_gpus(_, folder):
    return report_page.render(analyze_paths([folder_of(data_parallel(lambda _: [40, 90]), folder)]))


def packets(_, folder):
    capture.write(folder / "a.pcap", 2000)
    return report_page.render(analyze_paths([folder / "a.pcap"]))


def compared(analysis, _):
    before = with_steps(analysis)
    after = changed(before, steps=before.summary.steps.as_dict() | {"per_s": 0.004})
    names = {"before": "a/long/way/" * 8, "after": "after"}
    return comparison.render(compare([before.summary], [after.summary]), names)


def predicted(*_):
    answer = forecast([timing for timing, _ in kept_runs(JOBS[0])], [2, 8, 16])
    return forecast_page.render(answer, ["runs"])


def whole_study(*_):
    journal = journals.load(PUBLISHED)
    journal.runs = [run for run in journal.runs if run.cell.platform in ("spark", "pmls")]
    return study.render(overview(journal))


def study_run(_, folder):
    journal = journals.load(PUBLISHED)
    del journal.runs[1:]
    study.write_study(overview(journal), folder)
    return next((folder / "runs").iterdir()).read_text()


def tried(*_):
    text = (Path(__file__).parent / "trials.json").read_bytes()
    return trials_page.render(msgspec.json.decode(text, type=Outcome))


def spark_job(*_):
    return report_page.render(analyze_paths([CORPUS / "skew"]))


def operators(*_):
    return report_page.render(analyze_paths([CORPUS / "accumulation"]))


# With the fewest charts that it has.
PAGES = {recording: 6, spark_log: 1, packets: 2, compared: 0, predicted: 1}
PAGES |= {traced: 1, traced_on_gpus: 1, whole_study: 1, study_run: 0}
PAGES |= {tried: 0, spark_job: 2, operators: 3}


def swipe_over(page, chart):
    """The page must move under a finger that went down on the chart."""
    chart.evaluate("chart => chart.scrollIntoView({ block: 'center' })")
    box, before = chart.bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + box["width"] * 0.6, box["y"] + box["height"] * 0.4
    way = 1 if before else -1
    touch = page.context.new_cdp_session(page)
    for kind, moved in (("touchStart", 0), *(("touchMove", n) for n in (25, 50, 75))):
        points = [{"x": x, "y": y + way * moved}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    wait_until(lambda: page.evaluate("scrollY") != before)
    touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})


def charts_reached_by_tab(page):
    """Each in turn, with the focus on it."""
    for chart in page.locator(".chart").all():
        chart.focus()
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Tab")
        assert chart.evaluate("chart => chart === document.activeElement")
        yield chart


@pytest.mark.parametrize("kind", PAGES, ids=lambda kind: kind.__name__)
def test_a_page_is_whole_on_a_phone_and_a_wide_screen_and_needs_no_mouse(
    kind, analysis, tmp_path, open_page
):
    require(AXE.exists(), "axe-core")
    page = open_page(kind(analysis, tmp_path), **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".chart[tabindex='0']").count() >= PAGES[kind]
    for chart in page.locator(".chart").all():
        swipe_over(page, chart)
    assert page.evaluate(_CLIPPED) == []
    page.evaluate(AXE.read_text())
    assert page.evaluate(_GRAVE) == []

    page.set_viewport_size({"width": 1920, "height": 1080})
    wait_until(lambda: page.evaluate("innerWidth") == 1920)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.evaluate(_CLIPPED) == []
    for chart in charts_reached_by_tab(page):
        before = chart.evaluate(_FIGURES_SHOWN)
        for key in ("ArrowDown", "ArrowRight", ".", "Enter"):
            page.keyboard.press(key)
        wait_until(lambda c=chart, text=before: c.evaluate(_FIGURES_SHOWN) != text)
        assert re.search(r"\d", chart.evaluate(_FIGURES_SHOWN))
    assert not [
        title for title in page.evaluate(_TITLES) if re.search(r"\d(%| m?s\b| [kMG]?B\b)", title)
    ]


def test_by_touch_the_timeline_zooms_and_a_tip_closes_and_the_dark_theme_passes_axe(
    analysis, open_page
):
    require(AXE.exists(), "axe-core")
    page = open_page(report_page.render(with_advice(analysis)), color_scheme="dark", **PHONE)
    page.tap("#timeline [name=in]")
    wait_until(lambda: shown_range(page) == (5, 15))
    page.tap("#timeline .chart", position={"x": 200, "y": 40})
    page.locator("#timeline .tip").wait_for()
    page.tap("#timeline h2")
    page.locator("#timeline .tip").wait_for(state="hidden")
    page.evaluate(AXE.read_text())
    assert page.evaluate(_GRAVE) == []


def test_the_keyboard_alone_zooms_the_timeline_and_opens_a_flame_box(analysis, open_page):
    page = open_page(report_page.render(with_steps(analysis)))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def tab_to(section):
        for _ in range(40):
            press("Tab")
            if page.evaluate(f"document.activeElement.matches('#{section} .chart')"):
                return
        raise AssertionError(f"Tab never reaches the chart of {section}")

    tab_to("steps")
    press("ArrowRight")
    assert "10 steps, each 100 ms" in page.inner_text("#steps .tip")

    tab_to("timeline")
    press("+")
    assert shown_range(page) == (5, 15)
    press("ArrowRight")
    assert shown_range(page) == (7.5, 17.5)
    press("Escape")
    assert shown_range(page) == (0, 20)
    press("ArrowDown")
    assert "parameter exchange" in page.inner_text("#timeline .reading")
    press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown")
    assert "bit/s" in page.inner_text("#timeline .reading")

    tab_to("flames")
    press("ArrowDown", "Enter")
    assert page.inner_text("#flames output").endswith("in train (train.py:23)")
    assert "dist.all_reduce(gradients)" in page.inner_text("#flames .source")
    press("Escape", "ArrowDown", "ArrowRight", "Enter")
    assert "train.py:23" not in page.inner_text("#flames output")
    press("Escape")
    assert page.inner_text("#flames output").endswith("in all")
