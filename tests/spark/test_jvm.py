"""Flight Recorder in real JVMs, which must end as they would without it."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from mlprobe.agents.sensors.jvm.jvm_headroom import in_heap
from mlprobe.agents.sensors.jvm.scratch import RESERVED_BYTES, mark, sweep
from tests.harness import MLPROBE, require, require_program, wait_until
from tests.spark.watching import (
    PRIVATE,
    agent_of,
    cells,
    folders_of,
    jvms_of,
    require_namespaces,
    running,
    sensor,
)

LIGHT = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
# Homes of further JDKs, as in PATH. One must be before 14, as those write their files differently.
OTHER_JDKS = os.environ.get("OTHER_JDKS", "").split(os.pathsep)
PATIENCE_S = 90


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    require_program("javac")
    folder, source = tmp_path_factory.mktemp("classes"), Path(__file__).with_name("Steady.java")
    subprocess.run(["javac", "--release", "8", "-nowarn", "-d", folder, source], check=True)
    return folder


@pytest.fixture(params=["default", *OTHER_JDKS])
def java(request):
    require(request.param, "an old JDK in OTHER_JDKS")
    return "java" if request.param == "default" else Path(request.param, "bin", "java")


@pytest.fixture
def steady(classes, tmp_path):
    """The arguments of a JVM that runs until `end` is called."""
    yield [*LIGHT, "-cp", str(classes), "Steady", str(tmp_path / "end")]
    (tmp_path / "end").touch()


def end(run, tmp_path):
    (tmp_path / "end").touch()
    return run.communicate(timeout=PATIENCE_S)[0], run.returncode


def wait_for_samples(folder):
    wait_until(lambda: cells(folder, "jvm_samples") or cells(folder, "outcome"), PATIENCE_S)
    assert not cells(folder, "outcome")


def wait_to_be_told(folder, *reasons):
    wait_until(lambda: all(r in str(cells(folder, "sensors")) for r in reasons), PATIENCE_S)


def jcmd(pid, command):
    return subprocess.check_output(["jcmd", str(pid), *command.split()], text=True)


def test_each_jdk_gives_stacks_in_a_container_with_a_tiny_tmp(tmp_path, steady, java):
    require_namespaces()
    # The job's own files are in the /tmp that it covers, so it works from there.
    shutil.copy(Path(steady[-3], "Steady.class"), tmp_path)
    script = 'mount -t tmpfs -o size=64k none /tmp && cp Steady.class /tmp && "$@" 2>&1'
    container = [*PRIVATE, "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"]
    command = [*container, java, *LIGHT, "-cp", "/tmp", "Steady", "/proc/self/cwd/end"]
    with running(tmp_path / "run", *command, cwd=tmp_path) as run:
        wait_for_samples(tmp_path / "run")
        wait_until(lambda: "Steady.main" in cells(tmp_path / "run", "frames"), PATIENCE_S)
        (jvm,) = jvms_of(run)
        assert folders_of(jvm.pid)
        assert end(run, tmp_path) == ("done\n", 0)
    assert sensor(tmp_path / "run", "jvm_stacks") == ("ok", "")
    assert not folders_of(jvm.pid)


def test_a_jvm_without_room_or_consent_is_left_alone_and_says_why(tmp_path, steady):
    require_namespaces()
    private = " ".join(PRIVATE)
    small = "mount -t tmpfs -o size=1m none"
    cases = {
        'ulimit -f 100; java "$@"': "`ulimit -f`",
        'ulimit -n 64; java "$@"': "`ulimit -n`",
        'java -Xmx24m "$@"': "-Xmx",
        'java -XX:MaxMetaspaceSize=8m "$@"': "MaxMetaspaceSize",
        'java -XX:+DisableAttachMechanism "$@"': "attaching turned off",
        'java -XX:+DisableAttachMechanism -Xrs -XX:-UsePerfData "$@"': "attaching turned off",
        f"""{private} sh -c '{small} /var/tmp; {small} /dev/shm; java "$@"' sh "$@" """: "1 GiB",
    }
    script = "".join(f"({line}; echo $?) 2>&1 & " for line in cases) + "wait"
    with running(tmp_path, "sh", "-c", script, "sh", *steady) as run:
        wait_to_be_told(tmp_path, *cases.values())
        output, status = end(run, tmp_path)
    assert (sorted(output.split()), status) == (["0"] * len(cases) + ["done"] * len(cases), 0)
    state, reason = sensor(tmp_path, "jvm_stacks")
    assert state == "off"
    assert [words for words in cases.values() if words not in reason] == []


def test_a_job_may_clear_its_temporary_folder_and_even_ours(tmp_path, steady, java):
    (tmp_path / "tmp").mkdir()
    command = [java, "-Xrs", f"-Djava.io.tmpdir={tmp_path / 'tmp'}", *steady, "clear"]
    with running(tmp_path, *command) as run:
        wait_for_samples(tmp_path)
        (jvm,) = jvms_of(run)
        (folder,) = folders_of(jvm.pid)
        Path(f"/tmp/.java_pid{jvm.pid}").unlink()
        shutil.rmtree(folder)
        wait_to_be_told(tmp_path, "was removed")
        assert end(run, tmp_path) == ("done\n", 0)
    state, reason = sensor(tmp_path, "jvm_stacks")
    assert (state, "was removed" in reason) == ("partial", True)
    assert not folders_of(jvm.pid)


def test_a_disk_that_fills_at_once_stops_the_recording_and_not_the_jvm(tmp_path, steady):
    require_namespaces()
    script = 'mount -t tmpfs -o size=2g none /var/tmp && exec "$@" 2>&1'
    with running(tmp_path, *PRIVATE, "sh", "-c", script, "sh", "java", *steady) as run:
        wait_for_samples(tmp_path)
        (jvm,) = jvms_of(run)
        # Shrunk and then filled, which is quicker than writing 2 GB.
        fill = "mount -o remount,size=40m /var/tmp && ! cat /dev/zero >/var/tmp/filler 2>/dev/null"
        enter = ["nsenter", "--target", str(jvm.pid), "--user", "--mount", "--preserve-credentials"]
        agent_of(run).suspend()
        subprocess.run([*enter, "sh", "-c", fill], check=True)
        (chunk,) = Path(f"/proc/{jvm.pid}/root/var/tmp").glob("*/*/*.jfr")
        assert chunk.stat().st_blocks * 512 >= RESERVED_BYTES
        agent_of(run).resume()
        wait_to_be_told(tmp_path, "nearly full")
        assert not chunk.exists()
        assert end(run, tmp_path) == ("done\n", 0)
    state, reason = sensor(tmp_path, "jvm_stacks")
    assert (state, "nearly full" in reason) == ("partial", True)


def test_attaching_leaves_a_stopped_jvm_alone_and_a_running_one_as_it_was(tmp_path, steady):
    require_program("jcmd")
    with psutil.Popen(["java", *steady], stdout=subprocess.PIPE, text=True) as jvm:

        def attach(folder, wait):
            command = [*MLPROBE, "attach", "-o", str(folder), str(jvm.pid)]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as attached:
                try:
                    wait(folder)
                finally:
                    attached.terminate()
            return sensor(folder, "jvm_stacks")

        try:
            wait_until(lambda: jvm.num_threads() > 10, PATIENCE_S)
            jvm.suspend()
            state, reason = attach(tmp_path / "stopped", lambda f: wait_to_be_told(f, "stopped"))
            assert (state, "was stopped" in reason) == ("off", True)
            jvm.resume()
            assert attach(tmp_path / "running", wait_for_samples) == ("ok", "")
            assert "No available recordings" in jcmd(jvm.pid, "JFR.check")
            assert "mlprobe" not in jcmd(jvm.pid, "JFR.configure")
            assert "stdout all=warning uptime" in jcmd(jvm.pid, "VM.log list")
            wait_until(lambda: not folders_of(jvm.pid))
        finally:
            jvm.resume()
            ending = end(jvm, tmp_path)
    assert ending == ("done\n", 0)


@pytest.mark.parametrize("killed", [["jvm"], ["agent", "jvm"], ["wrapper", "jvm"]], ids="+".join)
def test_nothing_is_left_after_a_kill(tmp_path, steady, killed):
    with running(tmp_path, "java", *steady) as run:
        (jvm,) = wait_until(lambda: jvms_of(run))
        wait_until(lambda: any(any(f.glob("*/*.jfr")) for f in folders_of(jvm.pid)), PATIENCE_S)
        processes = {"jvm": jvm, "agent": agent_of(run), "wrapper": run}
        for name in killed:
            processes[name].kill()
        assert run.wait(PATIENCE_S) == -signal.SIGKILL
        socket = Path(f"/tmp/.java_pid{jvm.pid}")
        wait_until(lambda: not (folders_of(jvm.pid) or socket.exists()))


def test_a_sweep_spares_what_another_pid_namespace_still_uses():
    require_namespaces()
    make = (
        "import os, sys; from mlprobe.agents.sensors.jvm import scratch as s;"
        "path = f'{s.PLACES[0]}/{s.prefix(\"test\", 1)}{s.mark(1)}';"
        "os.mkdir(path); print(path, flush=True); sys.stdin.read()"
    )
    command = [*PRIVATE, "--pid", "--fork", "--mount-proc", sys.executable, "-c", make]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as inside:
        folder = Path(inside.stdout.readline().decode().strip())
        sweep("test")
        assert folder.exists()
    if os.readlink("/proc/self/ns/pid") == "pid:[4026531836]":  # the outermost
        # A process that began in the same hundredth of a second holds it back, as it should.
        start = folder.name.rpartition(".")[2]
        before = any((mark(pid) or "").endswith(f".{start}") for pid in psutil.pids())
        sweep("test")
        assert before or not folder.exists()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize(
    ("heap_info", "fits"),
    [
        (" garbage-first heap   total 387072K, used 1024K [0x0)\n Metaspace used 900000K,", True),
        ("garbage-first heap   total reserved 262144K, committed 393216K, used 140000K", False),
        (
            " PSYoungGen total 1K, used 70000K\n eden space 9K, 6% used\n ParOldGen used 70000K",
            False,
        ),
        (" ZHeap           used 200M, capacity 256M, max capacity 256M", False),
        ("Shenandoah Heap\n 256M max, 256M soft max, 256M committed, 200M used", False),
    ],
)
def test_each_collectors_figures_are_read(heap_info, fits):
    assert (in_heap(f"-XX:MaxHeapSize={256 << 20} ", heap_info) is None) == fits
