"""Real traces from NVIDIA and AMD GPUs and from CPUs, against their listed figures."""

from pathlib import Path

import pytest

import mlprobe

PUBLIC = Path(__file__).parents[3] / "shared/public-data/traces"
pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs ../shared/public-data")
KEYS = ("span_s", "idle_s", "compute_s", "communication_s", "exposed_communication_s")
LISTED_US = {
    0: (1_222_847, 675_191, 210_320, 396_199, 336_983),
    1: (1_231_186, 651_136, 271_973, 379_053, 303_523),
}


def test_two_of_128_ranks_give_their_listed_figures():
    summary = mlprobe.load(PUBLIC / "sampled").summary
    found = {row["rank"]: [row[key] * 1e6 for key in KEYS] for row in summary["gpu_time"]}
    assert found == {rank: pytest.approx(row, rel=1e-5) for rank, row in LISTED_US.items()}
    assert summary["steps"]["count"] == 2
    assert any("2 of 128 ranks" in doubt for doubt in summary["verdict"]["doubts"])
    # Every one of its NCCL kernels is named SendRecv.
    operations = {row["operation"] for row in summary["trace"]["collectives"]}
    assert operations == {"all_reduce", "all_gather", "all_to_all"}


def test_only_the_two_sides_of_one_call_are_paired():
    """Most calls are in only one of the traces. One all-to-all is in both: 62,783 and 57,924 µs."""
    trace = mlprobe.load(PUBLIC / "sampled").summary["trace"]
    waits_s = {row["operation"]: row["wait_s"] for row in trace["collectives"]}
    assert waits_s["all_to_all"] == pytest.approx(0.004859, abs=1e-6)
    assert trace["kernels"][0]["name"].startswith("ncclKernel")


# The last figure is the memsets' time. TraceLens, which publishes the others, counts it as compute.
@pytest.mark.parametrize(
    ("name", "span_ms", "idle_ms", "compute_ms", "memset_ms"),
    [
        ("gaunernst_bert-small-uncased__1016001.json.gz", 3.908, 3.598, 0.307, 0),
        ("Qwen_Qwen1.5-0.5B-Chat__1016005.json.gz", 34.892, 2.987, 31.903, 0.143),
    ],
)
def test_an_h100_gives_its_published_times(name, span_ms, idle_ms, compute_ms, memset_ms):
    [row] = mlprobe.load(PUBLIC / name).summary["gpu_time"]
    found_ms = [row[key] * 1000 for key in KEYS[:3]]
    assert found_ms == pytest.approx([span_ms, idle_ms, compute_ms - memset_ms], abs=0.001)


@pytest.mark.parametrize(
    ("run", "summed_us"),
    [
        ("1623143089861", (996_477, 392_919, 591_532)),
        ("1623212756351", (801_550, 187_137, 594_868)),
    ],
)
def test_resnet_gives_the_sums_of_its_events(run, summed_us):
    summary = mlprobe.load(PUBLIC / f"loader/worker0.{run}.pt.trace.json.gz").summary
    [row] = summary["gpu_time"]
    assert [row[key] * 1e6 for key in KEYS[:3]] == pytest.approx(summed_us, rel=1e-5)
    assert summary["steps"]["count"] == 6


def test_an_amd_gpu_without_a_rank_is_idle():
    summary = mlprobe.load(PUBLIC / "mi250_minitoy_train_ROCm6_2_kineto.json.gz").summary
    [row] = summary["gpu_time"]
    assert row["rank"] is None
    assert row["idle_s"] / row["span_s"] == pytest.approx(0.98, abs=0.005)
    assert (summary["verdict"]["bottleneck"], summary["verdict"]["confidence"]) == ("cpu", "low")


def test_one_gloo_rank_has_no_gpu_time_and_cannot_split_its_collectives():
    summary = mlprobe.load(next(PUBLIC.glob("rank-34*"))).summary
    assert summary["gpu_time"] == []
    [row] = summary["trace"]["collectives"]
    assert (row["operation"], row["count"], row["wait_s"]) == ("all_reduce", 10, None)
    assert summary["verdict"]["confidence"] == "low"


@pytest.mark.parametrize(
    ("name", "bottleneck", "remedies"),
    [
        ("Qwen_Qwen1.5-0.5B-Chat__1016005.json.gz", "gpu", set()),  # in bfloat16 already
        ("mi250_minitoy_train_ROCm6_2_kineto.json.gz", "cpu", {"fewer_launches"}),
        # In float32, on a V100. Nothing shows how its data set is read.
        ("loader/worker0.1623143089861.pt.trace.json.gz", "gpu", {"more_loaders_if_safe"}),
        ("sampled", "cpu", {"fewer_launches"}),  # most of its collectives are all-to-all
    ],
)
def test_only_remedies_with_evidence_are_offered(name, bottleneck, remedies):
    summary = mlprobe.load(PUBLIC / name).summary
    assert summary["verdict"]["bottleneck"] == bottleneck
    assert {finding["remedy"] for finding in summary["findings"]} - {None} == remedies
