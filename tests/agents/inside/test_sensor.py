"""From a real job, through the command line and the recording, to the reduce stage."""

import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mlprobe.agents.sensors.python.cpython.layouts import LAYOUTS
from mlprobe.agents.sensors.stack_table import Stack, StackTable
from mlprobe.agents.sensors.torch import sensor
from mlprobe.agents.sensors.torch.reader import Inside
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.reduce.node import reduce
from mlprobe.analyzers.reduce.settings import settings_of
from mlprobe.analyzers.reduce.stacks import interpret
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.header import Header
from mlprobe.recording.reader import read
from mlprobe.recording.tail import Tail
from mlprobe.recording.writer import Writer
from tests.harness import MLPROBE, mlprobe, wait_until

JOB = Path(__file__).with_name("job.py")


@pytest.fixture(scope="module")
def pid():
    with subprocess.Popen([sys.executable, JOB], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        yield job.pid
        job.kill()


def operators(recording):
    return {(s.inside.module, s.inside.operator) for s in interpret(recording) if s.inside}


def test_attach_gives_insides_and_settings_with_text_masked_and_no_contents(tmp_path, pid):
    def is_enough():
        files = [path for path in tmp_path.glob("*.mlprobe") if path.stat().st_size > 4096]
        recording = files and read(files[0])
        return files and wanted <= operators(recording) and len(recording["page_faults"]) > 1

    wanted = {("stem.0", "conv2d"), ("head.***", "AddmmBackward0")}
    attach = [*MLPROBE, "attach", "--without", "report", "-o", tmp_path, str(pid)]
    with subprocess.Popen(attach) as wrapper:
        try:
            wait_until(is_enough)
        finally:
            wrapper.terminate()
    (path,) = tmp_path.glob("*.mlprobe")
    recording = read(path)
    assert set(recording["sensors"].query("name == 'inside'").state) == {"ok"}
    assert recording["stack_windows"].direct.all()
    grid = Grid(recording.header.started_at, recording.end_us / 1e6)
    (process,) = reduce(recording, grid).processes
    settings = {(s.owner, s.variable, s.name): s.value for s in process.settings}
    assert settings["DataLoader", "loader", "batch_size"] == 32
    assert settings["attention_mask", None, "padding_share"] == 0.35
    assert settings["attention_mask", None, "beyond_longest_share"] == 0.3
    assert settings["torch", None, "version"].startswith("2.")
    assert settings["process", None, "minor_faults_per_s"] >= 0
    seconds = process.code.stack_seconds()
    assert any(stack.inside and stack.inside.backward for stack, _ in seconds)
    kept = repr([cells for chunk in ChunkFile(path).chunks() for cells in chunk.values()])
    assert "9fK2xQ7bLm4Zr8T" not in kept and "1234567.0" not in kept

    tail = Tail(ChunkFile(path), keep_s=600)
    tail.poll()
    cut = tail.cut(0, tail.end_us)
    assert wanted <= operators(cut) <= operators(recording)
    assert settings_of(cut)[0][:20] == settings_of(recording)[0][:20]


def test_without_turns_it_off(tmp_path, pid):
    done = mlprobe("attach", "--without", "inside,report", "--duration", "1", "-o", tmp_path, pid)
    assert done.returncode == 0, done.stderr
    recording = read(next(tmp_path.glob("*.mlprobe")))
    assert list(recording["sensors"].query("name == 'inside'").state) == ["off"]
    assert not operators(recording) and not settings_of(recording)


def test_ever_new_shapes_and_modules_make_a_bounded_number_of_stacks(monkeypatch):
    monkeypatch.setattr(sensor, "_MOST_STACKS", 50)
    writer = Writer(io.BytesIO(), Header(node="", started_at=0, command=[]))
    inside = sensor.InsideStep(writer, None, StackTable(writer))
    stack = Stack(1000, 0, Stack(-1, -1, None, -1), -1)
    shaped = (Inside(operator="linear", shapes=((n, 8),)) for n in range(500))
    assert len({inside.stack_with(stack, one).serial for one in shaped}) == 8 + 1
    assert inside.shortfall() is None
    modules = (Inside(model="Net", module=str(n)) for n in range(500))
    assert len({inside.stack_with(stack, one).serial for one in modules}) == 50 - 9 + 1
    assert "first 50 places" in inside.shortfall()


def test_a_layout_that_did_not_fit_is_a_reason_in_the_sensors():
    class Process:
        serial, pid, libraries = 0, 0, ("torch_cpu",)

    writer = Writer(io.BytesIO(), Header(node="", started_at=0, command=[]))
    inside, process = sensor.InsideStep(writer, None, StackTable(writer)), Process()
    interpreter = SimpleNamespace(version=(3, 11), layout=LAYOUTS[3, 11], word=None, read=None)
    inside.start()
    inside.read(process, interpreter, 0, [], 0)
    inside._targets[process].reader.tensors.misfits = 10
    inside.forget(process)
    assert "lays out its tensors in an unknown way" in inside.shortfall()
