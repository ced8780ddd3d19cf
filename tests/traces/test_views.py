"""A trace in the terminal and in the report."""

import io

import pytest
from rich.console import Console

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.views.html import report_page
from mlprobe.views.terminal import verdict_panel
from tests.traces.built import data_parallel, folder_of
from tests.traces.record import FOLDER

HOSTILE = "<script>[bold]\x1b[2J"


def screen_of(analysis):
    console = Console(file=io.StringIO(), width=80, height=24)
    verdict_panel.print_summary(analysis, None, console)
    return console.file.getvalue()


def test_the_first_screen_has_the_gpus_kernels_and_collectives_and_names_stay_text(tmp_path):
    traces = data_parallel(lambda _: [40, 90], world_size=128)
    for trace in traces:
        trace.kernel(0, 600, HOSTILE, stream=8)
    analysis = analyze_paths([folder_of(traces, tmp_path)], map)
    screen, page = screen_of(analysis), report_page.render(analysis)
    assert len(screen.splitlines()) <= 23
    for said in ("2 of 128 ranks", "Time on 2 GPUs", "120 ms transfer, 300 ms wait", "[bold]\\x1b"):
        assert said in screen
    assert 'id="gpu-time"' in page and "&lt;script&gt;[bold]" in page
    assert "<script>[bold]" not in page and "\x1b" not in screen


@pytest.mark.parametrize("folder", [FOLDER, FOLDER / "traces"])
def test_the_late_rank_is_shown_with_or_without_the_recording(folder):
    analysis = analyze_paths([folder], map)
    assert "most for rank 1" in screen_of(analysis)
    page = report_page.render(analysis)
    assert "rank 1 <b>(late)</b>" in page and "aten::mm" in page
    assert ('id="run"' in page) == (folder == FOLDER)


def test_a_trace_without_a_pid_has_a_report(tmp_path):
    trace = data_parallel(lambda _: [40])[0]
    trace.events = [event | {"pid": "main"} for event in trace.events]
    assert 'id="steps"' in report_page.render(analyze_paths([trace.write(tmp_path / "trace.json")]))
