import gzip
import io
import json
import struct
import tarfile
import zipfile
from pathlib import Path

import lz4.block
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.errors import MlprobeError
from mlprobe.importers.spark_log import read_log
from mlprobe.importers.spark_stream import MAX_LINE_BYTES, LogFile
from mlprobe.recording.schema import TABLES
from tests.harness import mlprobe, verdict

PUBLIC = Path(__file__).parents[3] / "shared" / "public-data" / "spark"
public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public logs are not here")
TASK_COLUMNS = len(TABLES["spark_tasks"].split())


def summary_of(*paths):
    return analyze_paths(list(paths)).summary.as_dict()


def total(summary, key):
    return sum(stage[key] for stage in summary["stages"])


@public
@pytest.mark.parametrize(
    ("name", "stage", "published"),
    [
        (
            "app-20180109111548-0000",
            0,
            {
                "run_s": 0.761,
                "cpu_s": 0.269916,
                "deserialize_s": 0.327,
                "gc_s": 0.027,
                "shuffle_write_bytes": 460,
            },
        ),
        (
            "application_1628109047826_1317105",
            0,
            {"run_s": 113.648, "cpu_s": 0.284330976, "deserialize_s": 12.793, "gc_s": 0},
        ),
        (
            "local-1776286786993.zstd",
            43,
            {"gc_s": 0.096, "shuffle_read_bytes": 60_573_008, "shuffle_write_bytes": 0},
        ),
    ],
)
def test_published_stages(name, stage, published):
    (ours,) = (row for row in summary_of(PUBLIC / name)["stages"] if row["id"] == stage)
    assert {key: ours[key] for key in published} == published


@public
def test_the_published_join():
    stages = summary_of(PUBLIC / "rapids_join_eventlog.zstd")["stages"]
    assert [s["run_s"] for s in stages] == [4.043, 3.998, 5.337, 0.036]
    assert [int(s["cpu_s"] * 1000) for s in stages] == [2512, 2406, 1660, 30]
    assert [s["deserialize_s"] for s in stages] == [5.309, 5.273, 1.474, 0.039]
    assert [s["gc_s"] for s in stages] == [0.168, 0.168, 0, 0]
    assert [s["shuffle_read_bytes"] for s in stages] == [0, 0, 80_264_508, 15_400]
    assert [s["shuffle_write_bytes"] for s in stages] == [40_132_250, 40_132_258, 15_400, 0]


@public
@pytest.mark.parametrize(
    ("name", "read_bytes", "cpu_share"),
    [
        ("eventlog_v2_local-1623876083964", 10_078_016_818, 0.9125),
        ("eventlog_v2_spark-cc4d115f011443d787f03a71a476a745", 10_758_167_888, 0.918),
    ],
)
def test_a_large_shuffle_is_not_by_itself_network_bound(name, read_bytes, cpu_share):
    summary = summary_of(PUBLIC / name)
    assert total(summary, "shuffle_read_bytes") == read_bytes
    assert total(summary, "cpu_s") / total(summary, "run_s") == pytest.approx(cpu_share, abs=5e-4)
    assert (verdict(summary), summary["complete"]) == ("cpu", True)


@public
def test_unfinished_public_logs():
    cut, vendors = (summary_of(PUBLIC / n) for n in ("truncated_eventlog", "xgboost_eventlog.zstd"))
    assert total(cut, "cpu_s") / total(cut, "run_s") == pytest.approx(0.6279, abs=1e-4)
    assert {1, 3, 4, 7} <= {stage["id"] for stage in vendors["stages"]}
    assert (total(vendors, "tasks"), total(vendors, "shuffle_read_bytes")) == (155, 2_301_895_096)
    assert not cut["complete"] and not vendors["complete"]
    assert summary_of(PUBLIC / "eventlog_v2_local-1623876083964")["wall_s"] == 133.857


@public
def test_a_databricks_folder_and_its_parts(tmp_path):
    folder = PUBLIC / "db_sim_eventlog"
    for paths in ([folder], sorted(folder.iterdir())):
        summary = summary_of(*paths)
        assert (len(summary["stages"]), total(summary, "tasks")) == (4, 2801)
        assert (total(summary, "run_s"), summary["complete"]) == (pytest.approx(1401.278), True)
    assert not summary_of(folder / "eventlog")["complete"]


def log(tasks=10, cpu_ms=900, fetch_ms=0, remote_bytes=0, **more_metrics):
    start = 1_600_000_000_000
    secret = {"Spark Properties": {"spark.hadoop.fs.s3a.secret.key": "hunter2"}}
    events = [{"Event": "SparkListenerEnvironmentUpdate"} | secret]
    for index in range(tasks):
        read = {
            "Fetch Wait Time": fetch_ms,
            "Remote Bytes Read": remote_bytes,
            "Local Bytes Read": 5,
        }
        metrics = {"Executor Run Time": 1000, "Shuffle Read Metrics": read} | more_metrics
        metrics |= {"Executor CPU Time": cpu_ms * 10**6} if cpu_ms is not None else {}
        times = {"Launch Time": start + 1000 * index, "Finish Time": start + 1000 * (index + 1)}
        events.append(
            {
                "Event": "SparkListenerTaskEnd",
                "Stage ID": 3,
                "Task Info": times,
                "Task Metrics": metrics,
            }
        )
    events.append({"Event": "SparkListenerApplicationEnd", "Timestamp": start + 1000 * tasks})
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def as_lz4(data, size=700):
    """As lz4-java writes it, closing with an empty block."""
    blocks = []
    for block in [data[at : at + size] for at in range(0, len(data), size)] + [b""]:
        packed = lz4.block.compress(block, store_size=False)
        token, packed = (0x20, packed) if len(packed) < len(block) else (0x10, block)
        blocks.append(
            struct.pack("<8sBIII", b"LZ4Block", token, len(packed), len(block), 0) + packed
        )
    return b"".join(blocks)


def in_frames(data):
    return b"".join(zstandard.compress(data[at : at + 500]) for at in range(0, len(data), 500))


def from_windows(data):
    return b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n").rstrip()


def in_members(data):
    return b"".join(gzip.compress(data[at : at + 500]) for at in range(0, len(data), 500))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def as_download(data):
    return zipped({"application_1_2_1.lz4": as_lz4(data), "__MACOSX/._x": "?", "notes.txt": "Hi\n"})


@pytest.mark.parametrize(
    "pack", [in_frames, as_lz4, gzip.compress, in_members, from_windows, as_download]
)
def test_every_packing_gives_the_same_rows(tmp_path, pack):
    (tmp_path / "plain").write_bytes(log())
    (tmp_path / "packed").write_bytes(pack(log()))
    assert read_log(tmp_path / "packed") == read_log(tmp_path / "plain")


def twelve_parts(layout):
    """One task a part, as file names and contents."""
    *ends, last = log(tasks=12).splitlines(keepends=True)[1:]
    parts = {}
    for index, line in enumerate(ends):
        start = {"Event": "SparkListenerTaskStart", "Task Info": {"Task ID": index}}
        head = {"Event": "DBCEventLoggingListenerMetadata", "Rollover Number": index}
        text = json.dumps(head if layout == "counted" else start).encode() + b"\n" + line
        text += last * (index == 11)
        if layout == "numbered":
            parts[f"events_{index + 1}_app-1.zstd"] = zstandard.compress(text)
        elif index < 11:
            parts[f"eventlog-2024-02-29--{index + 5:02}-00.gz"] = gzip.compress(text)
        else:
            parts["eventlog"] = text
    return parts | {"appstatus_app-1": b""}


def as_given(folder, form, parts):
    if form == "zip":
        members = {f"eventlog_v2_app-1/{name}": parts[name] for name in sorted(parts)}
        (folder / "logs.zip").write_bytes(zipped({"eventlog_v2_app-1/": b""} | members))
        return [folder / "logs.zip"]
    for name, data in parts.items():
        (folder / name).write_bytes(data)
    return [folder] if form == "folder" else sorted(folder.iterdir())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(["numbered", "dated", "counted"]),
    st.sampled_from(["folder", "listed", "zip"]),
    st.sets(st.integers(0, 11), max_size=3),
)
def test_parts_are_read_in_order_and_any_that_is_missing_shows(
    tmp_path_factory, layout, form, lost
):
    parts = twelve_parts(layout)
    kept = {name: parts[name] for index, name in enumerate(parts) if index not in lost}
    read = read_log(*as_given(tmp_path_factory.mktemp("log"), form, kept))
    launches_s = [t_us // 10**6 % 100 for t_us in read.cells["spark_tasks"][4::TASK_COLUMNS]]
    assert launches_s == [index for index in range(12) if index not in lost]
    assert read.complete == (not lost)
    # Without its last parts, a log is only unfinished.
    has_gap = any(index < max(set(range(12)) - lost) for index in lost)
    assert ("lacks" in " ".join(read.notes)) == has_gap


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_a_compacted_log_is_read_from_there_and_is_never_complete(tmp_path, form):
    parts = twelve_parts("numbered")
    parts["events_3_app-1.zstd.compact"] = parts["events_3_app-1.zstd"]
    done = mlprobe("report", "--json", *as_given(tmp_path, form, parts), cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert (total(summary, "tasks"), summary["complete"]) == (10, False)
    assert "compacted" in done.stdout + done.stderr


def test_a_part_that_is_cut_short_is_a_loss_and_one_unpacked_beside_itself_is_not(tmp_path):
    parts, name = twelve_parts("dated"), "eventlog-2024-02-29--07-00"
    twice = parts | {name: gzip.decompress(parts[f"{name}.gz"])}
    summary = summary_of(*as_given(tmp_path, "folder", twice))
    assert (total(summary, "tasks"), summary["complete"]) == (12, True)
    parts[f"{name}.gz"] = parts[f"{name}.gz"][:-4]
    read = read_log(*as_given(tmp_path, "zip", parts))
    assert (read.complete, name in read.notes[0]) == (False, True)


def test_of_several_attempts_the_last_is_read(tmp_path):
    attempts = {f"application_17_0042_{n}.zstd": in_frames(log(tasks=n)) for n in (2, 10, 9)}
    (tmp_path / "logs.zip").write_bytes(zipped(attempts))
    analysis = analyze_paths([tmp_path / "logs.zip"])
    assert total(analysis.summary.as_dict(), "tasks") == 10
    assert "3 attempts" in analysis.notes[0]


def test_a_task_that_is_resubmitted_counts_once(tmp_path):
    first, task, *rest = log().splitlines(keepends=True)
    again = json.loads(task) | {"Task End Reason": {"Reason": "Resubmitted"}}
    (tmp_path / "log").write_bytes(
        b"".join([first, task, json.dumps(again).encode(), b"\n", *rest])
    )
    summary = summary_of(tmp_path / "log")
    assert (total(summary, "tasks"), total(summary, "run_s"), summary["complete"]) == (10, 10, True)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_damaged_zip_is_refused_or_incomplete_or_right(tmp_path_factory, where, flip):
    packed = bytearray(zipped({"app-1": log()}))
    packed[int(where * len(packed))] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged.zip"
    path.write_bytes(packed)
    try:
        read = read_log(path)
    except MlprobeError:
        return
    assert not read.complete or len(read.cells["spark_tasks"]) == 10 * TASK_COLUMNS


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.sampled_from([bytes, in_frames, as_lz4, in_members]), st.lists(st.floats(0, 1), max_size=4)
)
def test_a_log_read_while_it_grows_gives_the_same_lines(tmp_path_factory, pack, pauses):
    path, packed = tmp_path_factory.mktemp("log") / "events", pack(log())
    path.touch()
    file, lines = LogFile(path), []
    for part in [*sorted(pauses), 1]:
        path.write_bytes(packed[: int(part * len(packed))])
        lines += file.lines()
    assert (lines, file.close()) == (log().splitlines(), b"")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "cpu"),
        ({"cpu_ms": 100, "fetch_ms": 800, "remote_bytes": 10**6}, "network"),
        ({"cpu_ms": 100, "fetch_ms": 800}, "disk"),
        ({"cpu_ms": 10}, "unknown"),
        ({"cpu_ms": None}, "unknown"),
        ({"tasks": 0}, "unknown"),
    ],
)
def test_a_log_alone_claims_only_what_it_shows(tmp_path, options, expected):
    (tmp_path / "log").write_bytes(log(**options))
    summary = summary_of(tmp_path / "log")
    assert verdict(summary) == expected
    assert summary["verdict"]["confidence"] != "high"
    if options == {"cpu_ms": None}:
        assert summary["stages"][0]["cpu_s"] is None


@pytest.mark.parametrize(("spilled", "costs_s"), [(2 * 10**8, [4.0]), (0, [])])
def test_a_spill_costs_what_writing_and_reading_as_much_shuffle_would(tmp_path, spilled, costs_s):
    written = {"Shuffle Bytes Written": 10**8, "Shuffle Write Time": 10**8}  # 0.1 s
    metrics = {"Disk Bytes Spilled": spilled, "Shuffle Write Metrics": written}
    (tmp_path / "log").write_bytes(log(**metrics))
    findings = summary_of(tmp_path / "log")["findings"]
    found_s = [finding["cost_s"] for finding in findings if finding["kind"] == "spill"]
    assert found_s == pytest.approx(costs_s, rel=0.05)


def test_a_log_cut_in_mid_line_is_reported_without_its_settings(tmp_path):
    (tmp_path / "app.inprogress").write_bytes(log()[:-100])
    done = mlprobe("report", "--json", "app.inprogress", cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert (total(summary, "tasks"), summary["complete"]) == (9, False)
    report = (tmp_path / "reports" / "app.inprogress" / "report.html").read_text()
    assert "hunter2" not in done.stdout + report
    assert "CPU-bound" in mlprobe("report", "app.inprogress", cwd=tmp_path).stdout


BLANK = zstandard.compress(b"\n" * (MAX_LINE_BYTES // 4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: zstandard.compress(b"\n" * 4 * MAX_LINE_BYTES), "expands over"),
        (lambda: zipped({"a": zstandard.compress(b"\n" * 4 * MAX_LINE_BYTES)}), "expands over"),
        (lambda: zipped({f"events_{n}_a": BLANK for n in range(1, 9)}), "expands over"),
        (lambda: zipped({"a": log()}, zipfile.ZIP_BZIP2), "other than deflate"),
        (lambda: zipped({"a": log()})[:-30], "cut short"),
        (lambda: zipped({"app-1": log(), "app-2": log()}), r"2 logs \(app-1, app-2\)"),
        (lambda: zipped({}), "holds no Spark event log"),
        (lambda: gzip.compress(tarfile.TarInfo("a").tobuf() + log()), "packed with tar"),
        (lambda: b"x" * (MAX_LINE_BYTES + 1), "line over"),
        (lambda: b"\x82SNAPPY\0" + bytes(20), "snappy"),
        (lambda: b"a,b\n1,2\n" * 500, "not an mlprobe recording or a Spark event log"),
        (lambda: b"LZ4Block" + b"\xff" * 40, "not an mlprobe recording or a Spark event log"),
    ],
)
def test_what_is_past_a_limit_or_foreign_is_refused(tmp_path, make, message):
    (tmp_path / "log").write_bytes(make())
    with pytest.raises(MlprobeError, match=message):
        summary_of(tmp_path / "log")


def test_two_logs_are_not_merged(tmp_path):
    with pytest.raises(MlprobeError, match="not the parts of one"):
        summary_of(*as_given(tmp_path, "listed", {"app-1": log(), "app-2": log()}))
