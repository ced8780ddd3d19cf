import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.agents.sensors.gpu.visible_gpus import Identity, visible

# In NVML's order. By bus, which is CUDA's, they are 7, 5, 6.
GPUS = [
    Identity(5, "A100", "A100", "GPU-ab12", (0, 2)),
    Identity(6, "A100", "A100", "GPU-ab34", (0, 3)),
    Identity(7, "A100", "A100", "GPU-cd56", (0, 1)),
]
MIXED = [*GPUS[:2], GPUS[2]._replace(model="T4")]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2,0", [6, 7]),
        (" 1 , +2", [5, 6]),
        ("1gpu2,2ampere", [5, 6]),
        ("0,2,-1,1", [7, 6]),
        ("0,3,1", [7]),
        ("1,", [5]),
        ("GPU-cd56,GPU-ab1", [7, 5]),
        ("GPU-c,GPU-ab,GPU-ab34", [7]),  # the second is ambiguous
        *((none, []) for none in ("", "-1", "none", "NoDevFiles", ",0")),
        *((unusable, None) for unusable in ("0,0", "9", "GPU-ff", "MIG-ab")),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(value, expected):
    assert visible({"CUDA_VISIBLE_DEVICES": value}, GPUS) == expected


def test_indices_mean_nothing_among_unlike_gpus_unless_they_go_by_bus():
    assert visible({}, GPUS) == [7, 5, 6]
    assert visible({"CUDA_VISIBLE_DEVICES": "0"}, MIXED) is None
    assert visible({"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, MIXED) == [7]
    assert visible({"CUDA_VISIBLE_DEVICES": "GPU-ab3"}, MIXED) == [6]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(["0", "1", "2", "-1", "GPU-a", "GPU-c", "MIG-"]) | st.text()))
def test_any_value_gives_each_gpu_at_most_once(entries):
    found = visible({"CUDA_VISIBLE_DEVICES": ",".join(entries)}, GPUS) or []
    assert sorted(found) == sorted(set(found) & {5, 6, 7})
