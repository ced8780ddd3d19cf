from mlprobe.views.html import report_page
from mlprobe.views.wording.gpu_phrases import gpu_facts
from tests.gpus.recordings import PID, Gpu, Rank, analyzed


def test_what_was_measured_is_shown_and_the_rest_is_left_out(tmp_path):
    counters = {"sm_percent": 61, "power_mw": 412_000}
    counters |= {"pcie_sent_bytes_per_s": 10**6, "pcie_received_bytes_per_s": 2 * 10**9}
    gpu = Gpu(98, {PID: 98, 77: 0}, counters=counters)
    analysis = analyzed(tmp_path, [Rank({"forward": 1})], [gpu])
    assert gpu_facts(analysis.summary) == [
        "H100 98% busy",
        "shared with another program",
        "SMs 61%",
        "10 GB of 80 GB",
        "412 W",
    ]
    section = report_page.render(analysis).partition('id="gpus"')[2].partition("</section>")[0]
    for expected in ("shared with pid 77", "61%", "1.0 MB/s out, 2.0 GB/s in", "412 W"):
        assert expected in section
    assert "None" not in section
