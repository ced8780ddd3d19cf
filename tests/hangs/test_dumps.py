import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.errors import MlprobeError
from mlprobe.importers import collective_dumps
from mlprobe.units import named_ranks
from mlprobe.views.html import report_page
from tests.harness import mlprobe

PUBLIC = Path(__file__).parents[3] / "shared" / "public-data" / "hangs"
GROUPS = {"0": [0, 1, 2, 3], "left": [0, 1], "right": [2, 3], "across": [1, 2]}


def call(group, number, name="all_reduce", state="scheduled", size=8):
    return {
        "process_group": (group, "undefined"),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{name}",
        "state": state,
        "retired": state == "completed",
        "is_p2p": " " in name,
        "input_sizes": [[size]],
        "frames": [
            {"name": name, "filename": "/lib/torch/distributed/c10d.py", "line": 1},
            {"name": "train", "filename": "/job/<b>.py", "line": 7},
        ],
    }


def done(group, number):
    return call(group, number, state="completed")


def written(folder, calls_by_rank):
    for rank, calls in calls_by_rank.items():
        config = {name: {"ranks": str(ranks)} for name, ranks in GROUPS.items() if rank in ranks}
        (folder / f"rank_{rank}").write_bytes(pickle.dumps({"pg_config": config, "entries": calls}))
    return folder


def answer(*paths):
    return [(found.remedy, found.ranks) for found in analyze_paths([*paths]).summary.findings]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("gpu_error_2nd", ("check_gpu", [9, 14])), ("lock_gil_2nd", ("join_collective", [10, 15]))],
)
def test_public_hangs_name_exactly_their_injected_ranks(name, expected):
    if not PUBLIC.is_dir():
        pytest.skip("the public dumps are not here")
    assert answer(PUBLIC / name) == [expected]


WAITS = [call("0", 5)]
CASES = {
    "healthy": (dict.fromkeys(range(4), (done("0", 5),)), []),
    "a wait that leads through three groups": (
        {
            0: [call("left", 2)],
            1: [done("left", 1), call("across", 4)],
            2: [done("across", 3), call("right", 9)],
            3: [done("right", 8)],
        },
        [("join_collective", [3])],
    ),
    "another collective": (
        {0: WAITS, 1: [call("0", 5, "broadcast")], 2: WAITS, 3: WAITS},
        [("match_collectives", [1])],
    ),
    "another size": (
        {0: WAITS, 1: WAITS, 2: [call("0", 5, size=9)], 3: WAITS},
        [("match_collectives", [2])],
    ),
    "sizes that may differ": (
        {rank: [call("0", 5, "all_to_all", size=rank)] for rank in range(4)},
        [("check_transport", [])],
    ),
    "groups in another order": (
        {0: [call("left", 1), *WAITS], 1: [*WAITS, call("left", 1)], 2: WAITS, 3: WAITS},
        [("match_collectives", [0])],
    ),
    "behind in a call that the others finished": (
        {0: WAITS, 1: WAITS, 2: WAITS, 3: [call("0", 4), *WAITS]},
        [("check_gpu", [3])],
    ),
    "a receive that nobody sends to": (
        {0: [call("left", 0, "recv 0<-1")], 1: [], 2: [], 3: []},
        [("join_collective", [1])],
    ),
    "a receive and its send": (
        {0: [call("left", 0, "recv 0<-1")], 1: [call("left", 0, "send 1->0")], 2: [], 3: []},
        [("check_transport", [])],
    ),
    "a dead rank": ({0: WAITS, 1: WAITS, 3: WAITS}, [("revive_rank", [2])]),
    "a dump left out beside a real cause": (
        {0: WAITS, 1: [done("0", 4)], 3: WAITS},
        [("join_collective", [1])],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_waits_are_followed_to_their_cause(tmp_path, name):
    calls, expected = CASES[name]
    assert answer(written(tmp_path, calls)) == expected


def test_real_dumps_of_gloo_during_a_hang_and_after_its_timeout(tmp_path):
    pytest.importorskip("torch")
    job = Path(__file__).parents[1] / "jobs" / "dumps_its_hang.py"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"}
    subprocess.run([sys.executable, job], cwd=tmp_path, env=environment, check=True)
    for moment in ("during", "after"):
        for form in ("pickle", "json"):
            files = tmp_path.glob(f"{moment}_{form}_*")
            assert answer(*files) == [("join_collective", [1])], (moment, form)
    assert answer(*tmp_path.glob("before_pickle_*")) == []


def test_the_command_and_the_page_group_the_ranks(tmp_path):
    written(tmp_path, {0: WAITS, 1: WAITS, 2: WAITS, 3: [done("0", 4)]})
    done_reporting = mlprobe("report", tmp_path, "--json")
    assert json.loads(done_reporting.stdout)["findings"][0]["ranks"] == [3]
    # The report now lies among the dumps.
    page = report_page.render(analyze_paths([tmp_path]))
    assert "Hung: 3 ranks waited for rank 3." in page
    assert page.count("<details><summary>ranks 0-2, at &lt;b&gt;.py:7") == 1


def test_a_dump_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "rank_0").write_bytes(pickle.dumps({"pg_config": {}, "entries": [Trap()]}))
    with pytest.raises(MlprobeError, match="mkdir, and a dump holds only data"):
        answer(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("kept", "said"), [(0, "is empty"), (200, "is cut short")])
def test_a_damaged_dump_is_named_and_the_rest_are_read(tmp_path, kept, said):
    os.truncate(written(tmp_path, dict.fromkeys(range(4), WAITS)) / "rank_2", kept)
    analysis = analyze_paths([tmp_path])
    assert [f"rank_2 {said}" in note for note in analysis.notes] == [True]
    assert (analysis.summary.findings[0].ranks, analysis.summary.verdict.confidence) == ([2], "low")


def test_a_dump_cut_anywhere_gives_a_message(tmp_path):
    path = written(tmp_path, {0: WAITS}) / "rank_0"
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(MlprobeError, match=r"cut short|empty"):
            collective_dumps.read_dump(path)


def test_an_oversize_dump_and_one_without_a_rank_are_refused(tmp_path):
    path = written(tmp_path, {0: WAITS}) / "rank_0"
    os.truncate(path, collective_dumps.MOST_BYTES + 1)
    with pytest.raises(MlprobeError, match="Lower TORCH_FR_BUFFER_SIZE"):
        answer(path)
    with pytest.raises(MlprobeError, match="does not end in its rank"):
        answer(path.rename(tmp_path / "dump"))


def test_dumps_of_two_hangs_are_not_merged(tmp_path):
    for name, calls in (("a", WAITS), ("b", [call("0", 6)])):
        (tmp_path / name).mkdir()
        written(tmp_path / name, {0: calls})
    with pytest.raises(MlprobeError, match="different dumps of rank 0"):
        answer(tmp_path / "a", tmp_path / "b")


def test_a_loop_to_count_is_refused_since_dumps_have_no_steps(tmp_path):
    written(tmp_path, {0: WAITS})
    with pytest.raises(MlprobeError, match="--step needs a recording"):
        analyze_paths([tmp_path], step_loop="train.py:3")


def test_named_ranks_read_back_as_the_same_ranks():
    chance = random.Random(0)
    for _ in range(200):
        ranks = chance.sample(range(20), chance.randint(1, 20))
        parts = named_ranks(ranks).split(maxsplit=1)[1].replace(" and ", ", ").split(", ")
        ends = [[*map(int, part.split("-"))] for part in parts]
        assert [rank for pair in ends for rank in range(pair[0], pair[-1] + 1)] == sorted(ranks)
