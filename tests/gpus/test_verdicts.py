"""Ranks that spin, as they do on GPUs, with what NVML and an RDMA port would say beside them."""

import pytest

from benchmarks.generate import Job, generate
from mlprobe.analyzers.inputs import analyze_paths
from tests.harness import verdict
from tests.rewrite import rewrite


def judged(
    folder, busy, port=None, nodes=2, workers=1, step_s=None, rdma=True, nccl=True, beside=()
):
    """`port` is the part of a 100 Gbit/s port that is used, or `None` without counters."""

    held = list(range(1 + len(beside)))

    def add_devices(t_us, chunk):
        libraries = ["cuda", "python", *["nccl"] * nccl, *["rdma"] * rdma]
        for n in range(workers * (t_us == 0)):
            chunk.setdefault("holdings", []).extend([0, n, 8, libraries, held, [], 0, 0, [], 0, 0])
        chunk["gpus"] = [c for n in held for c in (t_us, n, "GPU", [busy, *beside][n], 0)]
        if port is not None:
            chunk["rdma"] = [t_us, "mlx5_0:1", 100_000, *[int(t_us * 12_500 * port)] * 2]

    job = Job(nodes, workers, step_s=step_s or {"compute": 1})
    for path in generate(folder / "plain", job, 30).iterdir():
        rewrite(path, folder / "run", add_devices)
    return analyze_paths([folder / "run"]).summary.as_dict()


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"busy": 98, "nodes": 1, "rdma": False}, ("gpu", "medium")),
        ({"busy": 98, "nodes": 1, "workers": 2, "rdma": False}, ("gpu", "low")),  # NVLink
        # An older recording has only the load of each GPU that the job holds.
        ({"busy": 5, "beside": [98], "nodes": 1, "rdma": False}, ("unknown", "low")),
        ({"busy": 98, "beside": [0], "nodes": 1, "rdma": False}, ("gpu", "medium")),
        ({"busy": 98}, ("gpu", "low")),
        ({"busy": 98, "port": 0.05}, ("gpu", "medium")),
        ({"busy": 98, "port": 0.3}, ("gpu", "low")),
        ({"busy": 98, "port": 0.5}, ("unknown", "low")),
        ({"busy": 98, "port": 0.88}, ("network", "medium")),
        ({"busy": 60, "nodes": 1, "rdma": False}, ("cpu", "low")),
        ({"busy": 15, "port": 0.05}, ("cpu", "medium")),
        ({"busy": 15, "port": 0.05, "step_s": {"compute": 1, "input": 4}}, ("input", "medium")),
    ],
)
def test_a_busy_gpu_is_not_taken_at_its_word(tmp_path, facts, expected):
    assert verdict(judged(tmp_path, **facts), "confidence") == expected


@pytest.mark.parametrize(
    ("port", "expected"), [(0.88, ("network", "medium")), (0.5, ("unknown", "low"))]
)
def test_ranks_may_wait_in_a_collective_without_libnccl(tmp_path, port, expected):
    assert verdict(judged(tmp_path, 98, port, nccl=False), "confidence") == expected


def test_a_full_port_is_named_and_no_bandwidth_figure_is_made_up(tmp_path):
    summary = judged(tmp_path, busy=98, port=0.88)
    assert "88 Gbit/s over RDMA" in summary["verdict"]["evidence"][0]
    assert {row["wall_s"] for row in summary["what_if"] if row["change"] == "bandwidth"} == {None}
