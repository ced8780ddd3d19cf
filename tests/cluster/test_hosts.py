import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from mlprobe.agents import placement
from mlprobe.agents.hosts.connection import GREETING, opening_line
from mlprobe.recording import staging
from tests.cluster.places import ENVIRONMENT, JOBS, with_sshd
from tests.harness import (
    BRIEF_JVMS,
    MLPROBE,
    in_lab,
    is_running,
    mlprobe,
    require_module,
    require_program,
    summary_in,
    wait_until,
)

# Like `kubectl exec`, it takes a command and its arguments. It stays on this machine.
HERE = """sh -c 'printf "%s\\n" "$0" >>asked; printf Welcome; exec "$@"' {host}"""
LATE = "sh -c 'until [ -e ended ]; do sleep 0.1; done; sleep 0.5; exec sh' -"


def remote_agents(summary):
    return {s["node"]: s["state"] for s in summary["sensors"] if s["name"] == "remote_agent"}


@pytest.fixture
def service(tmp_path):
    command = [sys.executable, "-c", "while True: pass", f"service-{os.getpid()}"]
    with subprocess.Popen(command) as process:
        yield process
        process.kill()


def test_names_paths_and_patterns_stay_text(tmp_path, service):
    hosts, folder = ["a;touch gotcha", "$(touch gotcha)"], tmp_path / "it's $(touch gotcha)"
    pattern = f"{service.args[-1]}$|'`touch gotcha`"
    options = ["--hosts", ",".join(hosts), "--ssh", HERE, "--match", pattern]
    script = 'until [ "$(ls "$0" | grep -c mlprobe$)" = 2 ]; do sleep 0.2; done; sleep 4; exit 3'
    with contextlib.chdir(tmp_path):
        place = placement.place_for(folder)
    done = mlprobe("run", "-o", folder, *options, "--", "sh", "-c", script, place, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert sorted((tmp_path / "asked").read_text().splitlines()) == sorted(hosts)
    assert not (tmp_path / "gotcha").exists()
    # Both names are of one host, which gets one agent.
    assert len(list(folder.glob("*.mlprobe"))) == 2
    summary = summary_in(folder)
    assert [p["pid"] for p in summary["processes"] if p["role"] == "worker"] == [service.pid]
    assert (summary["exit_code"], summary["complete"]) == (3, True)


def test_the_interpreters_path_stays_text(tmp_path):
    python = tmp_path / "it's $(touch gotcha)"
    python.write_text(f'#!/bin/sh\ntouch used; exec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    line = opening_line(str(python)).encode()
    assert GREETING in subprocess.run(["sh"], input=line, capture_output=True, cwd=tmp_path).stdout
    assert {path.name for path in tmp_path.iterdir()} == {python.name, "used"}


@pytest.mark.parametrize(
    ("ssh", "said"),
    [
        ("sh -c 'echo No route to host >&2' -", "No route to host"),
        ("sh -c 'sleep 100' -", "did not answer"),
        (
            "sh -c 'until [ -e ended ]; do sleep 0.1; done; sleep 0.5; exec sh' -",
            "before the job ended",
        ),
        ("no-such-program", "cannot run no-such-program"),
    ],
)
def test_a_host_that_cannot_be_reached_costs_only_its_own_data(tmp_path, ssh, said):
    command = ["sh", "-c", "sleep 1; touch ended"]
    options = ["-o", tmp_path, "--hosts", "me@far", "--ssh", ssh]
    done = mlprobe("run", *options, "--", *command, cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (0, True)
    summary = summary_in(tmp_path)
    assert (summary["exit_code"], remote_agents(summary)) == (0, {"far": "off"})
    assert summary["processes"][0]["command"][0] == "sh"


def test_no_remote_agent_outlives_a_killed_mlprobe(tmp_path, service):
    options = ["-o", "run", "--hosts", "far", "--ssh", HERE, "--match", service.args[-1]]
    command = [*MLPROBE, "run", *options, "--", "head", "-1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path) as run:
        wait_until(lambda: any(p.match("far-*") for p in staging.recordings_in(tmp_path / "run")))
        children = psutil.Process(run.pid).children()
        (collector,) = (child for child in children if "collector" in child.cmdline()[-1])
        far = [collector, *collector.children(recursive=True)]
        run.kill()
        wait_until(lambda: not any(map(is_running, far)))
    assert service.poll() is None


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--hosts", " , "], "names no host"),
        (["--hosts=a,-oProxyCommand=true"], "is not a host"),
        (["--hosts", "a", "--match", "("], "no regular expression"),
        (["--hosts", "a", "--ssh", "ssh '"], "cannot read --ssh"),
        (["--match", "java"], "Name those with --hosts"),
    ],
)
def test_bad_options_are_refused_before_the_job_starts(tmp_path, options, said):
    done = mlprobe("run", *options, "--", "echo", "started", cwd=tmp_path)
    assert (done.returncode, done.stdout, said in done.stderr) == (2, "", True)


def spark_over_ssh(folder, *arguments):
    """A driver on node0, and executors on node1 and node2, with a real sshd on each."""
    require_module("pyspark")
    require_program("java")
    import pyspark

    environment = ENVIRONMENT | {
        "SCRATCH": str(folder),
        "SERVICE": f"bash {JOBS / 'spark_daemons.sh'}",
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
    }
    options = ["--live", "--hosts", "node1,node2", "--ssh", with_sshd(folder)]
    command = [*MLPROBE, "run", "-o", folder / "run", *options, "--", "spark-submit"]
    _, printed = in_lab(
        *(folder / "lab", "bash", JOBS / "sshd_node.sh", "sh", "-c", '"$@" 2>&1', "sh"),
        *(*command, JOBS / "spark_rounds.py", *arguments),
        nodes=3,
        env=os.environ | BRIEF_JVMS | environment,
    )
    return summary_in(folder / "run"), printed


def test_a_spark_cluster_gives_one_report_though_a_host_is_cut_off(tmp_path):
    summary, printed = spark_over_ssh(tmp_path, tmp_path / "cut")
    assert "True" in printed.splitlines()
    assert "node2 was lost" in printed
    assert " s, 3 nodes, " in printed  # in the live view
    assert (tmp_path / "left").read_text() == ""
    workers = [p for p in summary["processes"] if p["role"] == "worker"]
    assert [worker["node"] for worker in workers] == ["node1", "node2"]
    assert all(worker["activities"]["compute"] > 0 for worker in workers)
    assert len(summary["stages"]) == 2
    assert remote_agents(summary) == {"node2": "partial"}
    assert (summary["exit_code"], summary["complete"]) == (0, False)
    assert summary["verdict"]["confidence"] != "high"
