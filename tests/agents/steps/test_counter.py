"""The step sensor on real jobs. Each waits until its work has been recorded, however late."""

import json
import os
import subprocess
import sys

import pytest

from mlprobe.errors import MlprobeError
from mlprobe.recording.reader import read
from mlprobe.recording.staging import recordings_in
from tests.agents.stacks.pythons import python
from tests.harness import MLPROBE, profile, require_module, summary_in, wait_until

WAIT = """
import os, sys, time
def wait(name):
    open(f"{sys.argv[1]}/{name}.reached", "w").close()
    while not os.path.exists(f"{sys.argv[1]}/{name}.go"):
        time.sleep(0.02)
"""


def recorded(folder, table, column):
    try:
        return set(read(recordings_in(folder)[0])[table][column])
    except (IndexError, MlprobeError):
        return set()


def in_stages(folder, program, stages, interpreter=sys.executable):
    """Let the job go on from each `wait` once the recording has the given value."""
    (script := folder / "train.py").write_text(WAIT + program)
    run = [*MLPROBE, "run", "-o", folder, "--", interpreter, script, folder]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(run, env=environment) as job:
        try:
            for name, (table, column, value) in stages.items():
                wait_until((folder / f"{name}.reached").exists, 120)
                wait_until(lambda: value in recorded(folder, table, column), 60)  # noqa: B023
                (folder / f"{name}.go").touch()
        finally:
            for name in stages:
                (folder / f"{name}.go").touch()
    assert job.returncode == 0
    return summary_in(folder)


def test_marks_are_counted_with_their_samples(tmp_path):
    program = """
import mlprobe
def batch():
    time.sleep(0.01)
    mlprobe.step(samples=32)
batch()
wait("first")
list(map(lambda _: batch(), range(149)))
wait("last")
"""
    stages = {"first": ("step_counts", "count", 1), "last": ("step_counts", "count", 150)}
    steps = in_stages(tmp_path, program, stages)["steps"]
    assert (steps["unit"], steps["count"], steps["done"]) == ("marked step", 150, 150)
    assert steps["samples_per_s"] == pytest.approx(32 * steps["per_s"], rel=0.01)


def test_a_torch_loop_with_accumulation_is_counted_by_its_updates(tmp_path):
    require_module("torch")
    program = """
import torch
w = torch.ones(8, requires_grad=True)
wait("ready")
for step in range(60):
    for micro in range(3):
        time.sleep(0.005)
        w.sum().backward()
    if step in (0, 59):
        wait(step)
"""
    stages = {
        "ready": ("step_counts", "count", 0),
        0: ("loop_samples", "length", 60),
        59: ("step_counts", "count", 180),
    }
    summary = in_stages(tmp_path, program, stages)
    steps = summary["steps"]
    assert (steps["unit"], steps["count"], steps["total"]) == ("loop iteration", 60, 60)
    assert steps["at"] == "train.py:11"
    assert {row["name"]: row["state"] for row in summary["sensors"]}["steps"] == "ok"
    [cached] = (tmp_path / "cache" / "mlprobe").iterdir()
    assert json.loads(cached.read_text())


@pytest.mark.parametrize("optimizer", ["AdamW(weights, fused=True)", "SGD(weights, 0.1)"])
def test_accumulation_by_a_condition_is_counted_by_the_optimizer(tmp_path, optimizer):
    require_module("torch")
    program = f"""
import torch
class Model(torch.nn.Linear):
    def forward(self, batch):
        if i == 3:
            wait("forward")
        time.sleep(0.005)
        return super().forward(batch)
model = Model(4, 4)
weights = model.parameters()
optimizer = torch.optim.{optimizer}
for i in range(120):
    model(torch.ones(8, 4)).sum().backward()
    if i % 3 == 2:
        optimizer.step()
    if i in (5, 8, 119):
        wait(i)
"""
    stages = {
        "forward": ("batches", "size", 8),
        5: ("updates", "passes", 6),
        8: ("updates", "passes", 9),
        119: ("step_counts", "count", 120),
    }
    steps = in_stages(tmp_path, program, stages)["steps"]
    assert (steps["unit"], steps["count"], steps["total"]) == ("optimizer step", 40, 40)
    assert (steps["passes_per_step"], steps["samples_per_pass"]) == (3, 8)
    assert steps["samples_per_s"] == pytest.approx(24 * steps["per_s"], rel=0.01)


def test_a_forked_worker_does_not_take_its_parents_loop_for_epochs(tmp_path):
    program = """
import multiprocessing
def train():
    for step in range(100):
        time.sleep(0.01)
        if step in (0, 99):
            wait(step)
for rank in range(3):
    if rank == 2:
        (worker := multiprocessing.get_context("fork").Process(target=train)).start()
        worker.join()
"""
    stages = {0: ("loop_samples", "length", 100), 99: ("loop_samples", "position", 100)}
    in_stages(tmp_path, program, stages)
    samples = read(next(tmp_path.glob("*.mlprobe")))["loop_samples"]
    worker = samples.process[samples.length == 100].iloc[0]
    assert set(samples.length[samples.process == worker]) == {-1, 100}


def test_attach_finds_how_far_a_loop_has_come(tmp_path):
    program = (
        "for step in range(10**6):\n if step == 500: wait('on')\n time.sleep(0.002 * (step > 500))"
    )
    (script := tmp_path / "train.py").write_text(WAIT + program)
    with subprocess.Popen([sys.executable, script, tmp_path]) as job:
        try:
            wait_until((tmp_path / "on.reached").exists)
            (tmp_path / "on.go").touch()
            with subprocess.Popen([*MLPROBE, "attach", "-o", tmp_path, str(job.pid)]) as attach:
                try:
                    wait_until(lambda: len(recorded(tmp_path, "loop_samples", "position")) > 30)
                finally:
                    attach.terminate()
        finally:
            job.kill()
    steps = summary_in(tmp_path)["steps"]
    assert steps["total"] == 10**6 and steps["done"] >= 500 + steps["count"] > 520


def test_a_job_with_nothing_to_count_has_no_steps_and_no_sensor_that_is_ok(tmp_path):
    summary = profile(
        tmp_path, python("3.10"), "-c", "import time\nfor _ in range(50): time.sleep(.02)"
    )
    assert summary["steps"] is None and summary["steps_reason"]
    assert "steps" not in {row["name"] for row in summary["sensors"]}


def test_a_free_threaded_python_is_named_as_the_reason_for_no_steps(tmp_path):
    loop = "import time\nfor _ in range(75): time.sleep(.02)"
    summary = profile(tmp_path, python("3.14t"), "-c", loop)
    assert "free-threaded Python 3.14" in summary["steps_reason"]


def test_the_marker_takes_anything_and_loads_nothing_heavy():
    program = """
import os, sys, mlprobe
descriptors = os.listdir("/proc/self/fd")
for samples in (1, None, "many", -5, 2.5, float("nan"), 10**40, object()):
    mlprobe.step(samples=samples)
assert os.listdir("/proc/self/fd") == descriptors
assert not {"numpy", "pandas", "msgspec", "psutil"} & set(sys.modules)
from mlprobe import marker
if not os.fork():
    mlprobe.step()
    os._exit(0)
os.wait()
print(marker.MARKS.unpack_from(marker._page)[1])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "8\n"
