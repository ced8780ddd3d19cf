"""The job's files, status and environment are its own, and its run is not mixed with another's."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import mlprobe as package
from mlprobe import cli
from mlprobe.recording import staging
from mlprobe.recording.chunks import ChunkFile
from tests.harm import conditions
from tests.harness import MLPROBE, is_running, mlprobe, require, summary_in, wait_until

ROOT = Path(__file__).parents[2]
UNREPORTED = ["run", "--without", "report"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True}
THEIRS = '{"format": 1, "accuracy": 0.9}'


def start(*arguments, **options):
    return subprocess.Popen([*MLPROBE, *map(str, arguments)], **PIPES, **options)


def has_begun(folder):
    return any(path.stat().st_size for path in staging.recordings_in(folder))


def rows(folder, table, width):
    (path,) = folder.glob("*.mlprobe")
    cells = [cell for chunk in ChunkFile(path).chunks() for cell in chunk.get(table, [])]
    return [cells[start : start + width] for start in range(0, len(cells), width)]


@pytest.fixture
def verb(tmp_path, monkeypatch, capfd):
    """Runs a verb in this process, beside a kept run in `run`, and returns what it printed."""
    shutil.copytree(ROOT / "tests/recording/format-2", tmp_path / "run")
    monkeypatch.chdir(tmp_path)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["mlprobe", *line.split()])
        with pytest.raises(SystemExit, match="0"):
            cli.main()
        return capfd.readouterr()

    return call


def test_the_jobs_own_summary_and_report_stay(tmp_path):
    script = f"mkdir out && echo '{THEIRS}' | tee out/summary.json >out/report.html"
    done = mlprobe("run", "-o", "out", "--", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == 0
    for name in ("summary.json", "report.html"):
        assert (tmp_path / "out" / name).read_text() == THEIRS + "\n"
        assert f"out/mlprobe-{name}" in done.stderr
    assert json.loads((tmp_path / "out/mlprobe-summary.json").read_text())["exit_code"] == 0


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("report run", "run/summary.json"),
        ("export --to perfetto run", "run/trace.json"),
        ("export --to speedscope run", "run/speedscope.json"),
        ("export --to parquet run", "run/tables/ledger.parquet"),
        ("export --to perfetto run -o mine.json", "mine.json"),
        ("export --to grafana", "mlprobe-grafana.json"),
        ("compare run run --html mine.html", "mine.html"),
    ],
)
def test_ours_goes_beside_a_users_file_and_replaces_only_itself(verb, line, name):
    theirs = Path(name)
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text(THEIRS)
    for _ in range(2):
        assert f"mlprobe-{theirs.name}" in verb(line).err
    assert theirs.read_text() == THEIRS
    assert [*theirs.parent.glob(f"mlprobe-*{theirs.name}")] == [
        theirs.with_name(f"mlprobe-{theirs.name}")
    ]


def test_a_named_output_may_be_an_empty_file_and_a_link_is_not_replaced(verb):
    Path("empty").touch()
    Path("run/summary.json").symlink_to("../elsewhere")
    assert verb("export --to grafana -o empty").out == "empty\n"
    assert json.loads(Path("empty").read_text())["title"] == "mlprobe"
    verb("report run")
    assert Path("run/summary.json").is_symlink() and not Path("elsewhere").exists()


def test_compare_reads_our_summary_beside_the_jobs(verb):
    Path("saved").mkdir()
    Path("saved/summary.json").write_text(THEIRS)
    verb("report run -o saved")
    assert json.loads(verb("compare saved saved --json").out)["change"] == 0


@pytest.mark.parametrize("option", [[], ["-o", "reports/mine"]])
def test_nothing_of_ours_is_in_the_jobs_folder_while_it_runs(tmp_path, option):
    script = "sleep 0.5; ls -A; mkdir reports"
    done = mlprobe(*UNREPORTED, *option, "--", "sh", "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert len(list(tmp_path.glob("reports/*/*.mlprobe"))) == 1
    assert not any(staging.mirror(tmp_path, root).exists() for root in staging.roots())


def test_a_git_tree_is_clean_in_this_run_and_the_next(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for _ in range(2):
        script = "sleep 0.3; git status --porcelain"
        done = mlprobe(*UNREPORTED, "--", "sh", "-c", script, cwd=tmp_path)
        assert (done.returncode, done.stdout) == (0, "")
    assert len(list(tmp_path.glob("reports/*/*.mlprobe"))) == 2


def test_a_folder_that_the_command_names_is_left_for_it_to_make(tmp_path):
    (tmp_path / "code").mkdir()
    out = tmp_path / "out"
    done = mlprobe(*UNREPORTED, "-o", out / "profile", "--", "mkdir", out, cwd=tmp_path / "code")
    assert (done.returncode, len(list(out.glob("profile/*.mlprobe")))) == (0, 1)


def test_a_job_that_takes_our_folders_name_keeps_it(tmp_path):
    done = mlprobe(*UNREPORTED, "--", "touch", "reports", cwd=tmp_path)
    (recording,) = tmp_path.glob("*/*.mlprobe")
    assert (tmp_path / "reports").is_file() and recording.parent.name in done.stderr


def test_a_run_that_was_killed_whole_is_found_by_its_folders_name(tmp_path):
    wrapper = start("run", "-o", "out", "--", "cat", cwd=tmp_path)
    wait_until(lambda: has_begun(tmp_path / "out"))
    time.sleep(1.5)
    assert package.load(tmp_path / "out").summary["complete"] is False
    assert not list(tmp_path.iterdir())
    family = [psutil.Process(wrapper.pid), *psutil.Process(wrapper.pid).children()]
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in reversed(family):
            act(process)
    wrapper.communicate()
    assert mlprobe("report", "out", cwd=tmp_path).returncode == 0
    assert len(list(tmp_path.glob("out/*.mlprobe"))) == 1
    assert not staging.staged_in(tmp_path)


def test_after_a_term_the_status_comes_without_an_analysis(tmp_path):
    script = "trap 'exit 0' TERM; echo ready; while :; do sleep 0.1; done"
    wrapper = start("run", "-o", "out", "--", "sh", "-c", script, cwd=tmp_path)
    wrapper.stdout.readline()
    wait_until(lambda: has_begun(tmp_path / "out"))
    wrapper.terminate()
    assert "mlprobe report out" in wrapper.communicate()[1]
    assert wrapper.returncode == 0
    assert [path.suffix for path in (tmp_path / "out").iterdir()] == [".mlprobe"]
    summary = package.load(tmp_path / "out").summary
    assert (summary["exit_code"], summary["complete"]) == (0, True)


def test_a_killed_mlprobe_says_that_the_job_lives_and_gives_its_pid(tmp_path):
    wrapper = start("run", "-o", tmp_path, "--", "sh", "-c", "echo $$; read line")
    pid = int(wrapper.stdout.readline())
    wait_until(lambda: has_begun(tmp_path))
    wrapper.kill()
    assert f"the job still runs, as pid {pid}." in wrapper.stderr.readline()
    assert is_running(psutil.Process(pid))
    wrapper.communicate("\n")


@pytest.mark.parametrize("variable", ["PYTHONHOME", "PYTHONPATH"])
def test_the_command_ignores_the_jobs_python_and_hands_on_its_whole_environment(tmp_path, variable):
    for name in ("re.py", "encodings.py", "os.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong library')")
    command = shutil.copy(ROOT / "launcher/mlprobe", tmp_path)
    (tmp_path / "mlprobe-python").write_text(f"#!{sys.executable}\n")  # as an installer leaves it
    environment = {variable: str(tmp_path), "a.b": "1\n2", "BASH_FUNC_f%%": "() { :; }", "_": "x"}
    probe = ["/bin/cat", "/proc/self/environ"]
    run = [command, *UNREPORTED, "--no-hook", "-o", tmp_path / "out", "--", *probe]
    done = subprocess.run(run, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == subprocess.check_output(probe, env=environment)
    assert list(tmp_path.glob("out/*.mlprobe"))


def in_a_group_that_dies_together(used_mib):
    """A container of 1 GiB with `memory.oom.group`, as far as mlprobe can tell."""
    require(subprocess.run([*conditions.with_own_mounts(":"), "true"]).returncode == 0, "mounts")
    return conditions.with_own_mounts(
        f"mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && echo {1 << 30} >memory.max"
        f" && echo 1 >memory.oom.group && echo anon {used_mib << 20} >memory.stat)"
    )


def test_where_one_kill_ends_all_our_memory_is_capped_and_given_back(tmp_path):
    script = f"echo ready; read line; echo anon {1000 << 20} >/sys/fs/cgroup/memory.stat; read line"
    run = [*MLPROBE, "run", "-o", tmp_path, "--", "sh", "-c", script]
    wrapper = subprocess.Popen([*in_a_group_that_dies_together(100), *run], **PIPES)
    wrapper.stdout.readline()
    wait_until(lambda: has_begun(tmp_path))
    children = psutil.Process(wrapper.pid).children()
    (agent,) = (child for child in children if "mlprobe.agents.agent" in child.cmdline())
    try:
        assert 0 < agent.rlimit(psutil.RLIMIT_DATA)[1] < 924 << 20
        assert Path(f"/proc/{agent.pid}/oom_score_adj").read_text() != "1000\n"
        print(file=wrapper.stdin, flush=True)
        wait_until(lambda: not is_running(agent))
    finally:
        messages = wrapper.communicate("\n\n")[1]
    assert (wrapper.returncode, messages.count("killed as a whole")) == (0, 2)
    assert not (tmp_path / "summary.json").exists()


def test_a_container_that_is_already_full_gets_no_agent(tmp_path):
    run = [*MLPROBE, "run", "-o", tmp_path, "--", "sh", "-c", "exit 3"]
    done = subprocess.run([*in_a_group_that_dies_together(1000), *run], capture_output=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (3, [])
    assert b"runs unrecorded" in done.stderr


def test_two_jobs_at_once_in_one_allocation_are_two_runs(tmp_path):
    options = {"cwd": tmp_path, "env": os.environ | {"SLURM_JOB_ID": "41", "SLURM_PROCID": "0"}}
    commands = {"job-41": ["cat"], "job-41-2": ["sort"]}
    wrappers = []
    for name, command in commands.items():
        wrappers.append(start(*UNREPORTED, "--", *command, **options))
        wait_until(lambda name=name: has_begun(tmp_path / "reports" / name))
    for wrapper in wrappers:
        wrapper.communicate("\n")
    for name, command in commands.items():
        (recording,) = (tmp_path / "reports" / name).glob("*.mlprobe")
        assert ChunkFile(recording).header.command == command


SPIN = "import time\nend = time.process_time() + 0.8\nwhile time.process_time() < end: {}\n"
RUNS, EDITED = "sum(range(9999))", "pickle.dumps(end)"


def test_text_that_is_not_what_runs_is_not_recorded(tmp_path):
    """The module is edited between its import and its first call."""
    body = "def work():\n" + "".join(f"    {line}\n" for line in SPIN.splitlines())
    (tmp_path / "model.py").write_text("import pickle\n" + body.format(RUNS))
    edited = "import pickle\n" + body.format(EDITED)
    (tmp_path / "train.py").write_text(
        f"import model, time\ntime.sleep(0.2)\nopen('model.py', 'w').write({edited!r})\n"
        "model.work()\n"
    )
    mlprobe(*UNREPORTED, "-o", "out", "--", sys.executable, "train.py", cwd=tmp_path)
    sources = rows(tmp_path / "out", "sources", 3)
    assert {"model.work()", "(file changed during the run)"} <= {text for _, text, _ in sources}
    assert not any("pickle.dumps" in calls for _, _, calls in sources)


def test_each_process_gets_the_version_that_it_began_with(tmp_path):
    (tmp_path / "train.py").write_text(SPIN.format(RUNS))
    (tmp_path / "next.py").write_text(SPIN.format("max(range(9999))"))
    script = '"$0" train.py; mv next.py train.py; "$0" train.py; true'
    mlprobe(*UNREPORTED, "-o", "out", "--", "sh", "-c", script, sys.executable, cwd=tmp_path)
    called = {call for _, _, calls in rows(tmp_path / "out", "sources", 3) for call in calls}
    assert {"builtins.sum", "builtins.max"} <= called


def test_a_trainer_that_its_launcher_left_running_is_not_complete_or_idle(tmp_path):
    (tmp_path / "train.py").write_text("import time\ntime.sleep(1.5)\nwhile True: pass\n")
    script = 'nohup "$0" train.py >/dev/null 2>&1 & echo $!; sleep 2'
    done = mlprobe("run", "-o", "out", "--", "sh", "-c", script, sys.executable, cwd=tmp_path)
    os.kill(int(done.stdout), signal.SIGKILL)
    summary = summary_in(tmp_path / "out")
    assert f"mlprobe attach {int(done.stdout)}" in done.stderr
    assert (summary["complete"], summary["exit_code"]) == (False, 0)
    assert summary["verdict"]["bottleneck"] in ("unknown", "cpu")
