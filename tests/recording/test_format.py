import json
import random
import subprocess
from pathlib import Path

import pytest

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.errors import MlprobeError
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.header import Header
from mlprobe.recording.reader import read
from mlprobe.recording.schema import MAGIC
from mlprobe.recording.tail import Tail
from mlprobe.recording.writer import Writer
from tests.harness import MLPROBE, mlprobe

# Two nodes of `pair.py bulk` at 100mbit. Every later release must keep opening these.
FORMAT_1 = Path(__file__).with_name("format-1")
FORMAT_2 = Path(__file__).with_name("format-2")


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def offsets_in(path):
    """Where each chunk after the header begins, and the end mark."""
    file = ChunkFile(path)
    with path.open("rb") as stream:
        stream.seek(file.rows_offset)
        return [chunk.offset for chunk in file.framing.walk(stream)]


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def test_every_format_opens_whole(folder):
    summary = analyze_paths([folder]).summary.as_dict()
    assert (summary["complete"], summary["verdict"]["bottleneck"]) == (True, "network")
    one, other = summary["flows"]
    assert one["sent_bytes"] == other["received_bytes"] > 0
    assert one["sent_bytes"] % 1_000_004 == 0


def test_a_file_cut_at_any_byte_opens_up_to_its_last_whole_chunk(tmp_path):
    whole, cut = tmp_path / "whole.mlprobe", tmp_path / "cut.mlprobe"
    writer = Writer(whole, Header(node="n", started_at=0, command=["x"], tables={"ticks": "t_us"}))
    sizes = [whole.stat().st_size]
    for second in range(3):
        writer.add("ticks", second)
        writer.flush(second)
        sizes.append(whole.stat().st_size)
    writer.close(3)
    content = whole.read_bytes()
    for size in range(len(content) + 1):
        cut.write_bytes(content[:size])
        if size < sizes[0]:
            with pytest.raises(MlprobeError, match=r"cut\.mlprobe"):
                ChunkFile(cut)
        else:
            file = ChunkFile(cut)
            ticks = [t for chunk in file.chunks() for t in chunk.get("ticks", [])]
            assert ticks == list(range(sum(size >= end for end in sizes[1:])))
            assert file.closed == (size == len(content))


def test_any_flipped_bit_loses_only_its_chunk_and_what_follows_and_is_said(tmp_path):
    path = tmp_path / "a.mlprobe"
    writer = Writer(path, Header(node="n", started_at=0, command=["x"], tables={"ticks": "t_us"}))
    for second in (1, 2):
        writer.add("ticks", second)
        writer.flush(second)
    writer.close(3)
    content, offsets = path.read_bytes(), offsets_in(path)
    whole = list(ChunkFile(path).timed_chunks())
    for bit in range(8 * len(content)):
        path.write_bytes(flipped(content, bit))
        if bit // 8 < offsets[0]:
            with pytest.raises(MlprobeError, match=r"(?s)a\.mlprobe.*damaged"):
                ChunkFile(path)
            continue
        kept = whole[: sum(bit // 8 >= offset for offset in offsets[1:])]
        file = ChunkFile(path)
        tail = Tail(file, keep_s=60)
        assert list(file.timed_chunks()) == kept
        assert [chunk.t_us for chunk in tail.poll()] == [t_us for t_us, _ in kept]
        for reader in (file, tail):
            assert (reader.end_us, reader.closed) == (len(kept), False)
            assert "a.mlprobe is damaged" in reader.damage


def test_a_damaged_recording_reports_as_one_cut_there_and_every_command_says_so(tmp_path):
    source = next(FORMAT_2.glob("*.mlprobe"))
    content, offset = source.read_bytes(), offsets_in(source)[3]
    (tmp_path / "cut").write_bytes(content[:offset])
    (folder := tmp_path / "run").mkdir()
    (folder / "a.mlprobe").write_bytes(flipped(content, 8 * (offset + 9)))  # in the chunk's time
    done = mlprobe("report", "--json", folder)
    assert json.loads(done.stdout) == analyze_paths([tmp_path / "cut"]).summary.as_dict()
    for said in (done, mlprobe("compare", folder, FORMAT_2)):
        assert "damaged" in (said.stdout + said.stderr).split()
    with subprocess.Popen([*MLPROBE, "top", folder], stderr=subprocess.PIPE, text=True) as top:
        line = top.stderr.readline()
        top.kill()
    assert "a.mlprobe is damaged after" in line


def test_a_false_time_in_format_1_is_taken_from_the_rows(tmp_path):
    source, path = next(FORMAT_1.glob("*.mlprobe")), tmp_path / "a.mlprobe"
    times_us = [t_us for t_us, _ in ChunkFile(source).timed_chunks()]
    for offset in offsets_in(source):
        for bit in (26, 40, 62, 63):
            path.write_bytes(flipped(source.read_bytes(), 8 * (offset + 4) + bit))
            file = ChunkFile(path)
            assert [t_us for t_us, _ in file.timed_chunks()] == times_us
            assert [chunk.t_us for chunk in Tail(file, keep_s=60).poll()] == times_us


def test_cut_and_damaged_recordings_give_a_summary_or_a_message(tmp_path):
    content = next(FORMAT_1.glob("*.mlprobe")).read_bytes()
    chance = random.Random(0)
    path = tmp_path / "a.mlprobe"
    summaries = 0
    for place in [*range(0, 2400, 200), *chance.sample(range(len(content)), 12)]:
        for broken in (
            content[:place],
            content[:place] + chance.randbytes(9) + content[place + 9 :],
        ):
            path.write_bytes(broken)
            try:
                json.dumps(analyze_paths([path]).summary.as_dict(), allow_nan=False)
                summaries += 1
            except MlprobeError as error:
                assert "a.mlprobe" in str(error)
    assert summaries > 20


def test_tables_from_a_later_version_do_not_get_in_the_way(tmp_path):
    path = tmp_path / "a.mlprobe"
    writer = Writer(path, Header(node="n", started_at=0, command=["x"], tables={"new": "a b:str"}))
    writer.add("new", 1, "one")
    writer.close(1)
    assert read(path)["new"].to_numpy().tolist() == [[1, "one"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"\x89PNG\r\n" * 9, "not an mlprobe"), (MAGIC + b"99\n", "upgrade")],
)
def test_other_files_get_a_clear_error(tmp_path, content, message):
    (tmp_path / "a.mlprobe").write_bytes(content)
    for path in (tmp_path, tmp_path / "a.mlprobe"):
        done = mlprobe("report", "--json", path)
        assert (done.returncode, done.stdout) == (2, "")
        assert message in done.stderr
        assert "Traceback" not in done.stderr


def test_folders_are_merged_and_a_bad_file_costs_only_itself(tmp_path):
    for index, recording in enumerate(FORMAT_1.glob("*.mlprobe")):
        (tmp_path / str(index)).mkdir()
        (tmp_path / str(index) / recording.name).write_bytes(recording.read_bytes())
    (tmp_path / "0" / "bad.mlprobe").touch()
    done = mlprobe("report", "--json", tmp_path / "0", tmp_path / "1", tmp_path / "1")
    assert json.loads(done.stdout) == analyze_paths([FORMAT_1]).summary.as_dict()
    assert "bad.mlprobe is empty" in done.stderr
