"""The report, in Chromium with no network."""

import pytest
from msgspec.structs import replace

from benchmarks import capture
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.views.html import report_page
from mlprobe.views.palette import ACTIVITY_COLOURS, DIRECTION_COLOURS, RESOURCE_COLOURS
from tests.harness import job, profile, wait_until
from tests.views.samples import HOSTILE, SPELLED, changed, summary_alone, with_advice, with_steps

_COUNT_PIXELS = """(canvas, colours) => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
    const pixels = new Uint32Array(data.buffer);
    return colours.map((colour) => {
        const wanted = parseInt("ff" + colour.match(/\\w\\w/g).reverse().join(""), 16);
        return pixels.filter((pixel) => pixel === wanted).length;
    });
}"""


def painted(page, section, colours=ACTIVITY_COLOURS):
    """The share of a chart's coloured pixels that each key has."""
    canvas = page.locator(f"#{section} canvas").first
    counts = canvas.evaluate(_COUNT_PIXELS, list(colours.values()))
    return {key: n / sum(counts) for key, n in zip(colours, counts, strict=True) if n > 20}


def point_at(page, section, x_share, y):
    chart = page.locator(f"#{section} .chart")
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    point = (box["x"] + box["width"] * x_share, box["y"] + y)
    page.mouse.move(*point)
    return point


def point_at_cell(page, sender, receiver):
    width = page.locator("#traffic .chart").bounding_box()["width"]
    point_at(page, "traffic", (167 + 110 * receiver) / width, 72 + 56 * sender)


def shown_range(page):
    start, _, _, end, _ = page.inner_text("#timeline output").split()
    return float(start), float(end)


def test_the_first_screen_answers_the_four_questions_in_order(open_page, analysis):
    page = open_page(report_page.render(with_steps(with_advice(analysis))))
    verdict = analysis.summary.verdict
    texts = [
        *("median 100 ms", verdict.headline, f"network {verdict.share:.0%}"),
        *(f"{verdict.confidence} confidence", "Compress the gradients.", "saves 30%"),
    ]
    heights = [page.locator("main").get_by_text(text).first.bounding_box()["y"] for text in texts]
    assert heights == sorted(heights) and heights[-1] < 780
    bar, first = (page.locator(f"#causes {s}").first.bounding_box() for s in (".stack", ".stack i"))
    assert first["width"] / bar["width"] == pytest.approx(verdict.share, abs=0.01)

    page.click("#verdict >> text=Saturated link")
    assert "Check:" in page.inner_text("#manual :target")


def test_the_timeline_paints_each_activity_and_resource_by_its_share(open_page, analysis):
    page = open_page(report_page.render(analysis))
    shares = painted(page, "timeline")
    for activity in ("compute", "serialization", "parameter_exchange"):
        assert shares[activity] == pytest.approx(
            analysis.summary.as_dict()["activities"][activity], abs=0.04
        )
    names = "echarts.getInstanceByDom(document.querySelector('#timeline .chart')).getOption().yAxis"
    assert page.evaluate(f"{names}[2].name") == "Network, sum of 3 nodes"
    page.select_option("#timeline [name=axis]", "resources")
    assert "compute" not in painted(page, "timeline")
    assert painted(page, "timeline", RESOURCE_COLOURS)["network"] > 0.5


def test_the_timeline_zooms_by_wheel_and_by_handle(open_page, analysis):
    page = open_page(report_page.render(analysis))
    whole = page.locator("#timeline canvas").first.screenshot()
    assert shown_range(page) == (0, 20)

    point_at(page, "timeline", 0.5, 40)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -600)
    page.keyboard.up("Control")
    page.locator("#timeline output", has_not_text="to 20 s").wait_for()
    start, end = shown_range(page)
    assert 0 < start < 10 < end < 20
    assert page.locator("#timeline canvas").first.screenshot() != whole
    page.select_option("#timeline [name=node]", label="node1")
    assert shown_range(page) == (start, end)

    page.click("#timeline [name=whole]")
    assert shown_range(page) == (0, 20)
    box = page.locator("#timeline .chart").bounding_box()
    x, y = point_at(page, "timeline", 1 - 16 / box["width"], box["height"] - 18)
    page.mouse.down()
    page.mouse.move(x - 500, y, steps=3)
    page.mouse.up()
    page.locator("#timeline output", has_not_text="to 20 s").wait_for()
    assert 5 < shown_range(page)[1] < 18


def test_pointing_at_the_timeline_gives_figures_and_a_plain_wheel_scrolls_the_page(
    open_page, analysis
):
    page = open_page(report_page.render(analysis))
    point_at(page, "timeline", 0.5, 20 + 44 + 22)
    assert "%" in page.locator("#timeline .tip", has_text="rank 1 on node1").inner_text()
    point_at(page, "timeline", 0.5, 20 + 3 * 44 + 60)
    assert "bit/s" in page.locator("#timeline .tip", has_text="cores").inner_text()
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 300)
    wait_until(lambda: page.evaluate("scrollY") > before)
    assert shown_range(page) == (0, 20)


def test_the_flame_graph_filters_by_activity_and_worker_and_zooms(open_page, analysis):
    page = open_page(report_page.render(analysis))
    code = analysis.tables["code"]
    caption = page.locator("#flames output")
    assert caption.inner_text() == f"{code.seconds.sum():.1f} s in all"
    assert {"compute", "serialization", "parameter_exchange"} <= painted(page, "flames").keys()

    page.mouse.click(*point_at(page, "flames", 0.1, 30))
    assert caption.inner_text().endswith("in train (train.py:23)")
    assert "serialization" not in painted(page, "flames")

    page.select_option("#flames [name=activity]", "serialization")
    page.select_option("#flames [name=process]", label="rank 2 on node2")
    chosen = code[(code.activity == "serialization") & (code.node == "node2")]
    assert float(caption.inner_text().split()[0]) == pytest.approx(chosen.seconds.sum(), abs=0.06)
    assert painted(page, "flames") == {"serialization": pytest.approx(1, abs=0.01)}


def test_traffic_is_a_matrix_and_a_table_that_sorts_by_value(open_page, analysis):
    page = open_page(report_page.render(analysis))
    for sender, receiver in ((0, 1), (1, 2), (2, 0)):
        point_at_cell(page, sender, receiver)
        tip = page.locator("#traffic .tip", has_text=f"node{sender} → node{receiver}")
        assert "GB" in tip.inner_text()

    def column(title):
        page.locator("#flows").get_by_role("button", name=title, exact=True).click()
        index = page.locator("#flows th[aria-sort]").evaluate("head => head.cellIndex")
        return page.locator(f"#flows td:nth-child({index + 1})")

    flows = analysis.tables["flows"]
    sent = sorted(flows[flows.first_end][["sent_bytes", "received_bytes"]].max(axis=1))
    values = "cells => cells.map(cell => Number(cell.dataset.value))"
    assert column("Sent").evaluate_all(values) == sent[::-1]
    assert column("Sent ↓").evaluate_all(values) == sent
    names = column("To").all_inner_texts()
    assert names == sorted(names)


def test_the_lower_sections_are_there_and_a_long_table_is_cut_until_asked(open_page, analysis):
    many = changed(analysis, processes=analysis.summary.as_dict()["processes"] * 4)
    page = open_page(report_page.render(with_advice(many)))
    assert page.locator("#ledger").is_hidden()
    page.click("#axes summary")
    for section, text in {
        "serialization": "packed = pack(metrics)",
        "ledger": "network",
        "stages": "treeAggregate at train.py:9",
        "stalls": "a.py:7",
        "run": "256 GB",
        "clocks": "line up to within",
        "unseen": "ptrace was refused",
    }.items():
        assert text in page.inner_text(f"#{section}")
    rows = page.locator("#processes tbody tr:visible")
    assert rows.count() == 6
    page.click("text=Show all 12")
    assert rows.count() == 12


def test_it_follows_the_theme_fits_a_phone_and_prints_light(open_page, analysis):
    phone = {"width": 360, "height": 700}
    page = open_page(report_page.render(with_advice(analysis)), color_scheme="dark", viewport=phone)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    ink = "parseInt(getComputedStyle(document.body).color.slice(4))"
    assert page.evaluate(ink) > 200
    assert "compute" in painted(page, "timeline")

    page.evaluate("addEventListener('beforeprint', () => window.seen = [" + ink + ",\n"
                  "document.querySelector('#timeline canvas').width])")  # fmt: skip
    assert page.pdf().startswith(b"%PDF")
    printed_ink, chart_width = page.evaluate("seen")
    assert printed_ink < 50
    assert 600 < chart_width < 700


def test_the_jobs_words_stay_text(open_page, hostile):
    given = replace(with_advice(hostile, HOSTILE), notes=[HOSTILE], command=[HOSTILE])
    page = open_page(report_page.render(given))
    for section in (
        "command",
        "lines",
        "serialization",
        "flows",
        "nodes",
        "findings",
        "advice",
        "stages",
    ):
        assert SPELLED in page.text_content(f"#{section}"), section
    for section, x_share, y in (("timeline", 0.5, 40), ("flames", 0.1, 30)):
        point_at(page, section, x_share, y)
        assert SPELLED in page.inner_text(f"#{section} .tip"), section
    point_at_cell(page, 0, 1)
    assert SPELLED in page.inner_text("#traffic .tip")
    assert page.locator("img").count() == 0


def test_a_summary_without_tables_gets_a_page_with_only_the_chart_of_its_stages(
    open_page, analysis
):
    page = open_page(report_page.render(summary_alone(analysis)))
    assert page.inner_text("h1") == analysis.summary.as_dict()["verdict"]["headline"]
    assert page.locator("#stages tbody tr").count() == 3
    assert page.locator(".chart").count() == 1
    assert "4.0 s" in page.inner_text("#stages tbody")
    point_at(page, "stages", 0.9, 64)
    assert "Stage 1 treeAggregate" in page.inner_text("#stages .tip")
    assert not {"None", "nan"} & set(page.inner_text("main").split())


def test_a_capture_gets_a_lane_for_each_flow_and_no_activities(open_page, tmp_path):
    capture.write(tmp_path / "a.pcap", 9000)
    page = open_page(report_page.render(analyze_paths([tmp_path / "a.pcap"])))
    assert painted(page, "timeline", DIRECTION_COLOURS) == {"sent": 1}
    point_at(page, "timeline", 0.5, 30)
    assert "10.0.0.1:40000 → 10.0.1.1:29500" in page.inner_text("#timeline .tip")
    assert page.locator("#flows tbody tr").count() == 64
    assert "a.pcap" in page.inner_text("header")
    assert not {"None", "nan", "workers", "confidence"} & set(page.inner_text("main").split())


@pytest.mark.parametrize("command", [["true"], job("alone.py", "aliased")])
def test_the_report_of_a_real_run_opens(open_page, tmp_path, command):
    summary = profile(tmp_path, *command)
    page = open_page((tmp_path / "report.html").read_text())
    assert page.inner_text("h1") == summary["verdict"]["headline"]
    if command != ["true"]:
        assert "shrink(rows)" in page.inner_text("#serialization")
        assert "serialization" in painted(page, "flames")
