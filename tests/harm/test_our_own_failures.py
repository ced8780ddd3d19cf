"""What goes wrong on our side ends in one plain line, and what is turned off stays off."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import mlprobe as package
from mlprobe import cli
from mlprobe.lab.quotas import how_to_get_one
from tests.harm import conditions
from tests.harness import MLPROBE, mlprobe, wait_until

UNREPORTED = ["run", "--without", "report"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert mlprobe(*UNREPORTED, "-o", folder, "--", "sleep", "0.5").stderr == ""
    assert [path.suffix for path in folder.iterdir()] == [".mlprobe"]
    return folder


@pytest.mark.parametrize("verb", ["report", "export --to perfetto", "compare locked", "top"])
def test_a_folder_that_may_not_be_read_is_named(tmp_path, recorded, verb, monkeypatch, capfd):
    shutil.copytree(recorded, tmp_path / "locked").chmod(0)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["mlprobe", *verb.split(), "locked"])
    __import__(f"mlprobe.commands.{verb.split()[0]}")  # while our own files may still be read
    was = os.geteuid()
    os.seteuid(was or conditions.NOBODY)
    try:
        with pytest.raises(SystemExit, match="2"):
            cli.main()
    finally:
        os.seteuid(was)
    (line,) = capfd.readouterr().err.splitlines()
    assert "locked" in line
    assert "Permission denied" in line


def test_output_that_cannot_be_written_is_said(recorded):
    full = conditions.after("exec >/dev/full")
    done = subprocess.run([*full, *MLPROBE, "report", "--json", recorded], capture_output=True)
    assert done.returncode == 2
    assert done.stderr == b"mlprobe: cannot write to standard output: No space left on device.\n"


@pytest.mark.parametrize("module", ["argparse", "ctypes"])
def test_the_job_runs_even_if_our_own_code_cannot_load(tmp_path, module):
    broken = f"import sys; sys.modules[{module!r}] = None; from mlprobe.cli import main; main()"
    command = [sys.executable, "-c", broken, "run", "--", "sh", "-c", "exit 3"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.endswith("The job runs unrecorded.")) == (3, True)


def test_a_closed_reader_of_our_messages_sends_the_job_no_signal(tmp_path):
    script = "echo ready; read line; sleep 0.3; exit 3"
    with subprocess.Popen(
        [*MLPROBE, *UNREPORTED, "-o", tmp_path, "--", "sh", "-c", script],
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as wrapper:
        wrapper.stdout.readline()
        wrapper.stderr.close()
        children = psutil.Process(wrapper.pid).children()
        (agent,) = (child for child in children if "mlprobe.agents.agent" in child.cmdline())
        agent.kill()
        wait_until(lambda: not agent.is_running())
    assert wrapper.returncode == 3


def test_a_signal_from_the_job_to_its_parent_does_not_come_back(tmp_path):
    script = "kill -USR1 $PPID; sleep 0.5; exit 3"
    assert mlprobe(*UNREPORTED, "-o", tmp_path, "--", "sh", "-c", script).returncode == 3


def test_an_agent_that_is_stopped_is_woken_to_finish_and_said(tmp_path):
    stop = "kill -STOP $(cut -d' ' -f1 /proc/$PPID/task/$PPID/children)"  # the first child
    done = mlprobe(*UNREPORTED, "-o", tmp_path, "--", "sh", "-c", f"{stop}; sleep 0.2; exit 3")
    assert (done.returncode, done.stderr.count("the agent was stopped")) == (3, 1)
    assert package.load(tmp_path).summary["exit_code"] == 3


def test_a_killed_agents_attach_marker_is_removed_once_its_process_has_ended(tmp_path):
    kill = "kill -KILL $(cut -d' ' -f1 /proc/$PPID/task/$PPID/children)"
    script = f"sleep 0.1; touch /tmp/.attach_pid$$; {kill}; echo $$"
    done = mlprobe(*UNREPORTED, "-o", tmp_path, "--", "sh", "-c", script)
    assert not Path(f"/tmp/.attach_pid{int(done.stdout)}").exists()


def test_after_a_killed_wrapper_the_agent_saves_the_recording_and_leaves(tmp_path):
    script = "until [ -s $OUT/* ]; do sleep 0.1; done; kill -KILL $PPID; rm -r $OUT; sleep 0.5"
    (tmp_path / "code").mkdir()
    options = {"cwd": tmp_path / "code", "env": os.environ | {"OUT": "../out"}}
    done = mlprobe("run", "-o", "../out", "--", "sh", "-c", script, **options)
    assert done.returncode == -signal.SIGKILL
    assert "mlprobe report ../out" in done.stderr
    assert package.load(tmp_path / "out").summary["processes"]
    wait_until(lambda: not conditions.processes_in(tmp_path))


def test_what_is_turned_off_takes_no_task_and_is_listed(tmp_path):
    script = "import os, time; time.sleep(1.5); os.execlp('cat', 'cat', 'children')"
    within = conditions.after("cd /proc/$PPID/task/$PPID")
    without = ["--without", "witness,python_stacks"]
    done = mlprobe(
        *UNREPORTED, *without, "-o", tmp_path, "--", *within, sys.executable, "-c", script
    )
    assert len(done.stdout.split()) == 2  # the agent and the job
    profile = package.load(tmp_path).summary
    (sensor,) = (one for one in profile["sensors"] if one["name"] == "python_stacks")
    assert (sensor["state"], sensor["reason"]) == ("off", "It was turned off with --without.")
    assert "'stacks' is none of" in mlprobe("attach", "--without", "stacks", "1").stderr


def test_a_sensor_that_had_nothing_to_deliver_is_not_ok(recorded):
    states = {one["name"]: one["state"] for one in package.load(recorded).summary["sensors"]}
    assert states["host"] == "ok"
    assert not {"gpu", "python_stacks", "jvm_stacks"} & states.keys()


def test_with_dash_e_the_jobs_pythonhome_reaches_the_job_alone(tmp_path):
    command = [sys.executable, "-E", "-m", "mlprobe", *UNREPORTED, "-o", tmp_path, "--"]
    environment = os.environ | {"PYTHONHOME": "/nowhere"}
    done = subprocess.run(
        [*command, "printenv", "PYTHONHOME"], env=environment, capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"/nowhere\n", b"")


def test_mlprobe_may_itself_be_installed_through_pythonpath(tmp_path):
    paths = [str(Path(package.__file__).parents[1]), *sys.path]
    command = [os.path.realpath(sys.executable), "-m", "mlprobe", *UNREPORTED, "-o", tmp_path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    done = subprocess.run([*command, "--", "true"], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert package.load(tmp_path).summary["exit_code"] == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_a_host_that_hides_other_users_processes_is_recorded(tmp_path):
    """As under sshd, the agent's parent belongs to root."""
    tmp_path.chmod(0o777)
    user = conditions.as_user(conditions.fresh_user(), tmp_path)
    hiding = conditions.with_own_mounts("mount -t proc -o hidepid=1 proc /proc")
    mark = f"600.{os.getpid()}"
    shell = tmp_path / "shell.json"
    shell.write_text(json.dumps([*hiding, *user, "sh"]))
    connect = "import json, subprocess, sys; subprocess.call(json.load(open(sys.argv[1])))"
    hosts = ["--hosts", "there", "--ssh", f"{sys.executable} -c '{connect}' {shell}"]
    script = "until [ -s $OUT/there-*.mlprobe ]; do sleep 0.1; done; sleep 1.5"
    with subprocess.Popen([*hiding, *user, "sleep", mark]) as executor:
        try:
            options = [*hosts, "--match", f"^sleep {mark}", "-o", tmp_path]
            environment = os.environ | {"OUT": str(tmp_path)}
            done = mlprobe(*UNREPORTED, *options, "--", "sh", "-c", script, env=environment)
        finally:
            executor.kill()
    assert done.stderr == ""
    assert executor.pid in [one["pid"] for one in package.load(tmp_path).summary["processes"]]


@pytest.mark.parametrize(
    ("membership", "delegated", "advice"),
    [
        ("0::/user.slice/user-7.slice/session-1.scope", "cpu memory", "systemd-run --user"),
        ("0::/user.slice/user-7.slice/session-1.scope", "cpuset pids", "Delegate=cpu"),
        ("3:cpu:/user.slice/user-7.slice/session-1.scope", "cpu", "as root"),
    ],
)
def test_systemd_run_is_advised_only_where_it_can_help(tmp_path, membership, delegated, advice):
    manager = tmp_path / "user.slice/user-7.slice/user@7.service"
    manager.mkdir(parents=True)
    (manager / "cgroup.controllers").write_text(delegated)
    assert advice in how_to_get_one(tmp_path, membership)
