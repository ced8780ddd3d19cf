"""From an address in a running thread to the name of its function."""

import subprocess
import sys

import pytest

from mlprobe.agents.kernel import elf
from mlprobe.agents.sensors.system import perf
from mlprobe.agents.sensors.torch import native
from mlprobe.agents.sensors.torch.libraries import Libraries
from mlprobe.agents.sensors.torch.native import NativeSymbols
from mlprobe.analyzers.reduce.inside import insides_of
from mlprobe.recording.header import Header
from mlprobe.recording.reader import read
from mlprobe.recording.writer import Writer
from tests.harness import require, require_program, wait_until

SOURCE = """
static volatile long turns;
static __attribute__((noinline)) void spin(int) asm("_ZN7kernels4spinEi");
static void spin(int step) { for (;;) turns += step; }
void run(void) { spin(1); }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_program("gcc")
    path = tmp_path_factory.mktemp("native") / "libkernels.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-o", path, "-"], input=SOURCE.encode(), check=True
    )
    return str(path)


def test_an_address_is_named_only_by_the_function_that_holds_it(library):
    start = elf.exported(library, ["run"])["run"]
    assert elf.functions_at(library, {0, start, start + 3}) == {start: "run", start + 3: "run"}
    assert elf.functions_at(__file__, {start}) == {}


def test_an_operator_gets_the_private_function_that_its_thread_runs(library, tmp_path):
    code = f"import ctypes; run = ctypes.CDLL({library!r}).run; print(flush=True); run()"
    writer = Writer(tmp_path / "0.mlprobe", Header(node="", started_at=0, command=[]))
    writer.add("insides", 0, "", "", "", "spin", 0, [], [], [], "", "", -1, -1, [], "")
    writer.add("stack_insides", 0, 0)
    sensor = NativeSymbols(writer)
    sensor.start()
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            try:
                perf.OnDemand(job.pid).close()
            except PermissionError:
                require(False, "perf_event_open")
            libraries = Libraries(job.pid)

            def has_enough():
                sensor.sample("job", job.pid, libraries, 0)
                return sensor._asked[0] == native._SAMPLES_OF_EACH

            wait_until(has_enough)
        finally:
            job.kill()
    sensor.forget("job")
    sensor.finish(writer.now_us())
    writer.close(writer.now_us())
    [inside] = insides_of(read(tmp_path / "0.mlprobe")).values()
    assert (inside.symbol, inside.library) == ("kernels::spin(int)", "libkernels.so")
