"""What earlier releases recorded reaches the analysis in today's shapes."""

from pathlib import Path

import pytest

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.reduce.tasks import STAGE, stage_rows, task_table
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.header import Header
from mlprobe.recording.reader import read
from mlprobe.recording.schema import TABLES
from mlprobe.recording.tail import Tail
from mlprobe.recording.writer import Writer

TESTS = Path(__file__).parents[1]
FORMAT_1 = Path(__file__).with_name("format-1")
FIRST_LAYOUTS = ChunkFile(next(FORMAT_1.glob("*.mlprobe"))).header.tables


def written(path, layouts, **cells):
    writer = Writer(path, Header(node="n", started_at=0, command=["x"], tables=layouts))
    for table, its_cells in cells.items():
        writer.add(table, *its_cells)
    writer.close(100)
    return path


def test_every_kept_recording_gets_all_of_todays_columns():
    paths = [*TESTS.glob("recording/format-*/*.mlprobe"), *TESTS.glob("corpus/*/*/*.mlprobe")]
    assert len(paths) > 100
    for path in paths:
        layouts = ChunkFile(path).layouts
        for table, layout in TABLES.items():
            assert set(layout.split()) <= set(layouts[table].split()), f"{table} in {path}"


def test_what_the_first_release_did_not_record_of_tasks_is_not_known(tmp_path):
    task = dict.fromkeys(FIRST_LAYOUTS["spark_tasks"].split(), 0) | {"run_ms": 1500}
    path = written(
        tmp_path / "a.mlprobe",
        FIRST_LAYOUTS,
        spark_stages=[0, 0, 0, "count at a.py:1"],
        spark_tasks=[*task.values(), *task.values()],
    )
    tasks = task_table(read(path).tables, 0)
    [stage] = stage_rows(tasks, tasks.groupby(STAGE).place.first())
    assert (stage.name, stage.attempts, stage.run_s, stage.operators) == ("a.py:1", 2, 3.0, None)
    assert (stage.failed_tasks, stage.speculative_tasks, stage.spilled_bytes) == (None, None, None)


@pytest.mark.parametrize("live", [False, True])
def test_a_forks_true_share_of_pages_replaces_its_upper_bound(tmp_path, live):
    path = written(
        tmp_path / "a.mlprobe",
        TABLES | {"fork_memory": "t_us process inherited_bytes"},
        processes=[cell for n in (0, 1) for cell in (0, n, -1, n, ["x"], "x", {})],
        memory=[cell for t_us in (10, 20, 30) for cell in (t_us, 9000, 0, 0, -1, -1)],
        process_memory=[*(10, 0, 1000, 0, 0, 0, 0), *(10, 1, 1000, 900, 0, 0, 0)],
        fork_memory=[*(10, 1, 1000), *(30, 1, 200)],
    )
    tail = Tail(ChunkFile(path), keep_s=60)
    tail.poll()
    recording = tail.cut(0, 100) if live else read(path)
    rows = recording["process_memory"][["t_us", "process", "inherited_bytes"]]
    assert rows.to_numpy().tolist() == [[10, 0, 0], [10, 1, 900], [20, 1, 600], [30, 1, 200]]
    assert "fork_memory" not in recording.tables


def test_a_release_that_counted_no_steps_is_given_as_the_reason():
    summary = analyze_paths([FORMAT_1]).summary
    assert summary.steps is None
    assert summary.steps_reason == "The release that made this recording did not count steps."
