"""`mlprobe study` as its users run it. The trainer is pmls, which starts soonest."""

import json
import os
import signal
import sys

import pexpect
import psutil
import pytest

from mlprobe import cli
from mlprobe.lab.launch import why_unavailable
from mlprobe.study import runner
from mlprobe.study.measure import without_paths
from tests.cluster.places import ENVIRONMENT, JOBS, with_sshd
from tests.harness import MLPROBE, in_lab, is_running, require, require_module, wait_until

ONE_RUN = ["--tasks", "mlp2", "--repeats", "1"]


@pytest.fixture
def study(monkeypatch, capfd, tmp_path):
    """Runs the command in this process, to save starting Python. Gives its status and output."""

    def study(*arguments):
        monkeypatch.setattr(sys, "argv", ["mlprobe", "study", "-o", str(tmp_path), *arguments])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, "".join(capfd.readouterr())

    return study


def journal_in(folder):
    return json.loads((folder / "study.json").read_text())


def test_a_study_shows_progress_marks_failures_stops_cleanly_and_resumes(
    study, tmp_path, monkeypatch
):
    require(not why_unavailable(), "user namespaces")
    require_module("pyspark")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "absent"))
    grid = [*ONE_RUN, "--platforms", "spark,pmls", "--bandwidth"]
    arguments = [*MLPROBE[1:], "study", "-o", str(tmp_path), *grid, "100mbit,1gbit"]
    with pexpect.spawn(MLPROBE[0], arguments, timeout=120) as terminal:
        terminal.expect("3/4[^\n]*pmls_mlp2_1gbit_2w_1")
        own = psutil.Process(terminal.pid)
        wait_until(lambda: len(own.children(recursive=True)) >= 8)
        started = own.children(recursive=True)
        terminal.sendintr()
        assert b"The same command goes on from here" in terminal.read()
    assert terminal.exitstatus == 128 + signal.SIGINT
    wait_until(lambda: not any(map(is_running, started)))

    journal = journal_in(tmp_path)
    failed, made, _, cut = journal["runs"]
    assert "Spark needs Java" in failed["error"] and (cut["figures"], cut["error"]) == (None, None)
    figures = made["figures"]
    assert figures["summary"]["resources"]["network"] > 0
    assert 0 < figures["to_accuracy_s"] < 1000 * 22 / figures["samples_per_s"]
    # For each step of 1,000 samples, each node sends half a gradient and half a model.
    sent = figures["wire_bytes_per_s"] / figures["samples_per_s"]
    assert 0.55 < sent / (2 * 4 * 478_410 / 1000) < 1.9  # so neither halved nor counted twice
    assert str(tmp_path) not in json.dumps(journal) and sys.prefix not in json.dumps(journal)
    assert "Failed: Spark needs Java" in (tmp_path / "index.html").read_text()

    measured = figures.copy()
    figures["other_share"] = 0  # other tests may have been at work beside it
    (tmp_path / "study.json").write_text(json.dumps(journal))
    status, output = study(*grid, "100mbit")
    assert status == 1 and "already has 1 of the 2 runs" in output and "1 run failed" in output
    assert made in journal_in(tmp_path)["runs"]

    assert study("--redraw")[0] == 0
    [again] = [run["figures"] for run in journal_in(tmp_path)["runs"] if run["figures"]]
    assert again == measured

    journal["machine"] = "A larger machine"
    (tmp_path / "study.json").write_text(json.dumps(journal))
    status, output = study(*grid, "100mbit")
    assert status == 2 and "made elsewhere" in output


def test_hosts_run_their_parts_over_ssh_and_send_back_their_recordings(tmp_path):
    with_banner = f"""sh -c 'echo Welcome; exec "$@"' sh {with_sshd(tmp_path)}"""
    hosts = ["--hosts", "trainer@node0,node1", "--ssh", with_banner]
    folder = tmp_path / "study"
    command = [*MLPROBE, "study", "-o", folder, *ONE_RUN, "--platforms", "pmls", *hosts]
    environment = os.environ | ENVIRONMENT | {"SCRATCH": str(tmp_path), "SERVICE": ""}
    in_lab(tmp_path / "lab", "bash", JOBS / "sshd_node.sh", *command, env=environment)
    journal = journal_in(folder)
    [run] = journal["runs"]
    assert {p["node"] for p in run["figures"]["summary"]["processes"]} == {"node0", "node1"}
    assert run["figures"]["accuracy"] > 0.9 and run["figures"]["wire_bytes_per_s"] > 0
    assert journal["machine"].startswith("node0, node1: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--platforms flink", "there is no platform 'flink'"),
        ("--tasks mlp2,", "there is no task ''"),
        ("--workers 2,0", "--workers takes whole numbers from 1 to 250, not '0'"),
        ("--repeats many", "--repeats takes whole numbers"),
        ("--bandwidth 100MB/s", "cannot read the bandwidth"),
        ("--platforms torch --tasks fixed-straggler", "only pmls and pmls-stale"),
        ("--workers 1,2,3 --repeats 100", "The limit is 10,000"),
        ("--hosts a --bandwidth 1gbit", "only the lab can set a link's speed"),
        ("--hosts a --ssh false", "cannot run mlprobe on a"),
        ("--hosts a --ssh no-such-program", "cannot run no-such-program"),
        ("--ssh ssh", "Name those with --hosts"),
        ("--redraw", "there is no study in"),
        ("--redraw --quick", "takes no option but -o"),
    ],
)
def test_bad_options_are_refused_with_their_cause(study, arguments, message):
    status, output = study(*arguments.split())
    assert status == 2 and message in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 1, "runs": [{"cell"', "is damaged"),
        ('{"name": "a study of something else"}', "is not a study's"),
        ('{"format": 2}', "written by a newer mlprobe"),
    ],
)
def test_a_journal_that_cannot_be_read_is_left_alone(study, tmp_path, content, message):
    (tmp_path / "study.json").write_text(content)
    status, output = study()
    assert status == 2 and message in output
    assert (tmp_path / "study.json").read_text() == content


def test_a_folder_holds_one_study_at_a_time(study, tmp_path):
    with runner.opened(tmp_path):
        assert "another study is running" in study()[1]


def test_only_the_names_of_files_are_kept():
    text = "at /home/me/job/train.py:7, 40 Mbit/s, and/or 1/2"
    assert without_paths({"a": [text, 1]}) == {"a": ["at train.py:7, 40 Mbit/s, and/or 1/2", 1]}
