"""The corpus's hangs, as the live view saw them while they lasted."""

import io

import pytest
from rich.console import Console

from mlprobe.analyzers.live.monitor import Monitor
from mlprobe.recording.framing import CURRENT
from mlprobe.views.live.frame import frame
from tests.corpus.case import CASES
from tests.harness import wait_until

HANGS = [name for name, case in CASES.items() if "ranks_at_fault" in case.answer]


def without_its_end(path, seconds):
    with path.open("rb") as file:
        file.readline()
        chunks = list(CURRENT.walk(file))
    cut = next(chunk for chunk in chunks if chunk.t_us > chunks[-1].t_us - seconds * 1e6)
    return path.read_bytes()[: cut.offset]


@pytest.mark.parametrize("name", HANGS)
def test_the_live_view_tells_a_hang_and_its_cause_before_the_job_ends(name, tmp_path):
    case = CASES[name]
    paths = list(case.folder.glob("*.mlprobe"))
    for path in paths:
        (tmp_path / path.name).write_bytes(without_its_end(path, 1.5))
    monitor = Monitor(tmp_path)
    wait_until(lambda: monitor.refresh().judged)
    snapshot = monitor.refresh()
    assert not snapshot.over
    summary = snapshot.judged.analysis.summary
    assert summary.verdict.remedy == case.answer["remedy"]
    assert summary.findings[0].ranks == case.answer["ranks_at_fault"]
    lines = frame(snapshot, Console(file=io.StringIO()), 100, 24)
    assert "Hung" in lines[1].plain
