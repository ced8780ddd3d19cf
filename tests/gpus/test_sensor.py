"""The real sensor, and the real pynvml, against a mock of NVIDIA's library."""

import ctypes
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from mlprobe.agents.sensors.gpu import nvml
from mlprobe.agents.sensors.gpu.visible_gpus import visible
from mlprobe.agents.sensors.network import rdma
from mlprobe.agents.sensors.sensor import Unavailable
from tests.harness import profile, require, require_program, verdict

GB = 10**9
MIB = 1 << 20
BOARD = {
    "name": "Mock H100",
    "busy": 90,
    "memory": [10 * GB, 80 * GB],
    "users": [70, 9 * GB, 85],
    "power": [300_000, 700_000, 700_000],
    "clock": [1500, 1980],
    "events": 0x20,
    "gpm": [1, 91, 2, 70, 5, 40, 10, 30, 20, 100, 21, 200, 61, 300, 60, 400],
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_program("cc")
    path = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], check=True)
    return path


@pytest.fixture
def machine(library, tmp_path, monkeypatch):
    """Sets the mock's devices up. A figure that is `None` is refused."""
    monkeypatch.setenv("MOCK_NVML", str(tmp_path / "nvml"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(library)))

    def set_up(*boards, instances=()):
        devices = {n: {"minor": n, "count": len(boards)} | one for n, one in enumerate(boards)}
        for number, figures in (devices | dict(instances)).items():
            (folder := tmp_path / "nvml" / str(number)).mkdir(parents=True)
            for name, value in figures.items():
                if value is not None:
                    words = value if isinstance(value, list) else [value]
                    (folder / name).write_text(" ".join(map(str, words)))

    return set_up


def figures(device):
    device.counters()  # rates need two readings
    names = "graphics sm tensor dram pcie_out pcie_in nvlink_out nvlink_in power clock events"
    return dict(zip(names.split(), device.counters(), strict=True)) | {
        "busy": device.busy_percent(),
        "memory": device.memory_bytes(),
        "users": device.users() or -1,
    }


ALL = {
    "graphics": 91,
    "sm": 70,
    "tensor": 40,
    "dram": 30,
    "pcie_out": 100 * MIB,
    "pcie_in": 200 * MIB,
    "nvlink_out": 300 * MIB,
    "nvlink_in": 400 * MIB,
    "power": 300_000,
    "clock": 1500,
    "events": 0x20,
    "busy": 90,
    "memory": 10 * GB,
    "users": [(70, 1, 9 * GB, 85)],
}


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({}, ""),
        *(({name: None}, name) for name in ("busy", "memory", "users", "power", "clock", "events")),
        ({"gpm": None}, "graphics sm tensor dram pcie_out pcie_in nvlink_out nvlink_in"),
        ({"gpm": [*BOARD["gpm"], 5, "nan"]}, "tensor"),
        ({"gpm": BOARD["gpm"][:-4]}, "nvlink_out nvlink_in"),
    ],
)
def test_one_refusal_loses_nothing_else(machine, change, lost):
    machine(BOARD | change)
    assert figures(*nvml.open_devices()) == ALL | dict.fromkeys(lost.split(), -1)


def test_clock_events_are_read_under_either_name(machine, monkeypatch):
    machine(BOARD | {"events": None, "older_events": 0x04})
    assert figures(*nvml.open_devices()) == ALL | {"events": 0x04}
    monkeypatch.delattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons")
    assert figures(*nvml.open_devices()) == ALL | {"events": -1}


def test_before_hopper_the_links_are_read_from_their_own_counters(machine, monkeypatch):
    machine(BOARD | {"gpm": None, "pcie": [1000, 2000], "nvlink": [10**6, 3 * 10**6]})
    (device,) = nvml.open_devices()
    found = figures(device)
    assert (found["pcie_out"], found["pcie_in"]) == (1_024_000, 2_048_000)
    assert found["nvlink_in"] == pytest.approx(3 * found["nvlink_out"], rel=1e-3)
    # The mock's totals run with the clock, so with ours held the rate is all that they grew by.
    clock = nvml.time.monotonic
    monkeypatch.setattr(nvml, "time", SimpleNamespace(monotonic=iter([0, 1, 2]).__next__))
    (device,) = nvml.open_devices()
    device.counters()
    began_s = clock()
    device.counters()
    grew = device.counters()[6]
    assert 0.04 * 4 * 1024e6 <= grew <= (clock() - began_s) * 4 * 1024e6


def test_a_mig_instance_has_its_own_figures_and_a_hidden_gpu_none(machine):
    board = BOARD | {"busy": None, "instances": 7, "uuid": "GPU-aa", "pcie": [1, 1]}
    instance = {
        "instance": [5, 0],
        "uuid": "MIG-cc",
        "memory": [GB, 10 * GB],
        "gpm": [1, 55, 2, 44],
    }
    machine({"minor": None}, board, instances={202: instance})
    (device,) = nvml.open_devices()
    found = figures(device)
    assert (found["graphics"], found["sm"], found["memory"], found["pcie_in"]) == (55, 44, GB, -1)
    for name in ("MIG-cc", "MIG-GPU-aa/5/0", "0"):
        assert visible({"CUDA_VISIBLE_DEVICES": name}, [device.identity]) == [3001]


JOB = """
import os, sys
users, line, calls = sys.argv[1:]
log = os.environ["MOCK_NVML"] + "/calls"
def listed(text):
    with open(users + "~", "w") as file:
        file.write(text)
    os.rename(users + "~", users)
listed(line.replace("PID", str(os.getpid())))
while not os.path.exists(log) or os.path.getsize(log) < int(calls):
    sum(range(10_000))
listed("")
"""


def on_gpus(tmp_path, gpu, line, count=2, readings=3):
    """A job that holds every GPU open, and for which NVML lists this line on one of them."""
    require(subprocess.run(["unshare", "-Urm", "true"]).returncode == 0, "user namespaces")
    files = " ".join(f"{5 + n}>/dev/nvidia{n}" for n in range(count))
    holder = f'mount -t tmpfs none /dev && exec "$@" {files}'
    job = [
        sys.executable,
        "-c",
        JOB,
        tmp_path / f"nvml/{gpu}/users",
        line,
        str(1 + count * readings),
    ]
    return profile(tmp_path / "run", "unshare", "-Urm", "sh", "-c", holder, "sh", *job)


def sensor_state(summary):
    return next((s["state"], s["reason"]) for s in summary["sensors"] if s["name"] == "gpu")


def test_the_jobs_own_gpu_is_read_though_its_memory_is_refused(machine, tmp_path, monkeypatch):
    """Beside a neighbour's, under pids that are not ours. CUDA's first GPU is NVML's second."""
    neighbours = BOARD | {"minor": 1, "bus": 9, "busy": 98, "users": [4_999_998, GB, 98]}
    own = BOARD | {"minor": 0, "bus": 2, "busy": 5, "users": [], "memory": None, "gpm": None}
    machine(neighbours, own)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    summary = on_gpus(tmp_path, 1, f"4999999 {GB} 5")
    assert verdict(summary) != "gpu"
    (row,) = summary["gpus"]
    assert (row["index"], row["busy"], row["known_by"]) == (1, 0.05, "visible_devices")
    assert (row["power_w"], row["other_pids"]) == (300, [])
    assert row["peak_bytes"] is row["sm_active"] is row["nvlink_sent_bytes_per_s"] is None
    assert sensor_state(summary) == ("ok", None)  # and MIG is not blamed


def test_a_driver_that_hangs_stops_neither_the_ticks_nor_the_run(machine, tmp_path, monkeypatch):
    machine(BOARD)
    monkeypatch.setenv("MOCK_NVML_HANGS", "1")
    summary = on_gpus(tmp_path, 0, "", count=1, readings=0)
    assert summary["complete"]
    assert verdict(summary) == "unknown"
    assert sensor_state(summary)[0] == "off"


def rdma_rows(root, monkeypatch, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    monkeypatch.setattr(rdma, "_DEVICES", root)
    rows = []
    writer = SimpleNamespace(add=lambda *row: rows.append(row), now_us=int)
    rdma.Rdma(writer, SimpleNamespace(processes={1: SimpleNamespace(libraries=["rdma"])})).survey(7)
    return [row[1:] for row in rows if row[0] == "rdma"]


EFA = {"efa_0/ports/1/state": "4: ACTIVE", "efa_0/ports/1/rate": "100 Gb/sec (4X EDR)"}


def test_efa_is_counted_in_plain_bytes(tmp_path, monkeypatch):
    counters = {
        "efa_0/ports/1/hw_counters/tx_bytes": 1000,
        "efa_0/ports/1/hw_counters/rx_bytes": 30,
    }
    assert rdma_rows(tmp_path, monkeypatch, EFA | counters) == [(7, "efa_0:1", 100_000, 1000, 30)]


@pytest.mark.parametrize(("files", "mount"), [(EFA, False), ({}, True)])
def test_mounting_is_advised_only_where_the_ports_are_missing(tmp_path, monkeypatch, files, mount):
    with pytest.raises(Unavailable) as refusal:
        rdma_rows(tmp_path, monkeypatch, files)
    assert ("mount the" in str(refusal.value)) is mount
