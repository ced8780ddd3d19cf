import signal
import subprocess
import sys

import psutil
import pytest

from mlprobe.agents.scopes import Wrapped
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.staging import recordings_in
from tests import harness
from tests.cluster.places import JOBS
from tests.harness import MLPROBE, is_running, mlprobe, require_program, summary_in, wait_until


@pytest.fixture
def running():
    command = [sys.executable, JOBS / "chatter.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"ready\n"
        yield job


def attached(folder, pid, until=lambda chunk: "stack_samples" in chunk):
    command = [*MLPROBE, "attach", "-o", folder, str(pid)]
    attach = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    path = wait_until(lambda: next((p for p in recordings_in(folder) if p.stat().st_size), None))
    wait_until(lambda: any(map(until, ChunkFile(path).chunks())))
    return attach


def test_only_what_happens_while_attached_is_counted(tmp_path, running):
    assert mlprobe("attach", "-o", tmp_path, "--duration", 3, running.pid).returncode == 0
    summary = summary_in(tmp_path)
    parent, child = summary["processes"]
    assert (summary["exit_code"], summary["complete"], parent["pid"]) == (None, True, running.pid)
    assert parent["cpu_s"] < 1  # which it had used before
    assert child["activities"]["compute"] > 0
    # A flow without a process may be another test's short connection.
    assert 0 < sum(flow["sent_bytes"] for flow in summary["flows"] if flow["pid"]) < 10_000
    assert (running.communicate()[0], running.returncode) == (b"", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_attach_leaves_the_job_and_nothing_else(tmp_path, running, number):
    attach = attached(tmp_path, running.pid)
    ours = psutil.Process(attach.pid).children(recursive=True)
    attach.send_signal(number)
    assert ("Report:" in attach.communicate()[1]) == (number == signal.SIGINT)
    wait_until(lambda: not any(map(is_running, ours)))
    assert ChunkFile(next(tmp_path.glob("*.mlprobe"))).closed
    assert running.poll() is None


def test_it_ends_with_the_job(tmp_path, running):
    attach = attached(tmp_path, running.pid, lambda chunk: "processes" in chunk)
    running.stdin.close()
    assert "Report:" in attach.communicate(timeout=60)[1]


def test_flight_recorder_is_stopped_again(tmp_path):
    require_program("jcmd")
    subprocess.run(["javac", "-d", tmp_path, harness.JOBS / "Busy.java"], check=True)
    with subprocess.Popen(["java", "-cp", tmp_path, "Busy", "120"]) as jvm:
        try:
            attach = attached(tmp_path, jvm.pid, lambda c: "jvm_stacks" in c.get("sensors", []))
            check = ["jcmd", str(jvm.pid), "JFR.check"]
            assert b"mlprobe" in subprocess.check_output(check)
            attach.terminate()
            attach.communicate()
            assert b"No available recordings" in subprocess.check_output(check)
        finally:
            jvm.kill()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([2**22 + 1], "no process with pid"),
        ([0], "no process with pid"),
        ([10**30], "no process with pid"),
        (["--duration", "0", 1], "--duration"),
        (["--duration", "nan", 1], "--duration"),
    ],
)
def test_bad_arguments_are_named(tmp_path, arguments, said):
    done = mlprobe("attach", *arguments, cwd=tmp_path)
    assert (done.returncode, said in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_what_a_script_started_before_it_became_mlprobe_is_not_the_jobs(tmp_path):
    script = 'sleep 3 >&- 2>&- & sleep 0.1; exec "$@"'
    subprocess.run(["sh", "-c", script, "sh", *MLPROBE, "run", "-o", tmp_path, "--", "sleep", "2"])
    assert [p["command"] for p in summary_in(tmp_path)["processes"]] == [["sleep", "2"]]


def test_a_child_of_the_wrapper_that_has_yet_to_exec_is_not_the_jobs():
    script = "import os, subprocess\nif os.fork(): subprocess.Popen(['sed', '']); print(flush=True)"
    command = [sys.executable, "-c", f"{script}\nos.read(0, 1)"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wrapper:
        wrapper.stdout.readline()
        scope = Wrapped(wrapper.pid, wrapper.pid)
        children = psutil.Process(wrapper.pid).children()
        wait_until(lambda: all(child.cmdline() for child in children))
        admitted = [child.name() for child in children if scope.admits(child.pid, wrapper.pid, 0)]
        assert (len(children), admitted) == (2, ["sed"])
