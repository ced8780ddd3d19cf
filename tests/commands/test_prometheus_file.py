"""`run --prometheus` beside real jobs."""

import functools
import os
import re
import stat
import subprocess
import sys

import psutil

from mlprobe.agents.kernel import headroom
from mlprobe.commands.prometheus import analyst
from mlprobe.commands.prometheus.textfile import Textfile
from mlprobe.lab.launch import why_unavailable
from tests.harm.conditions import own_network, with_own_mounts
from tests.harness import MLPROBE, is_running, mlprobe, require, wait_until
from tests.views.test_prometheus import lines_of, promtool

# It sends 1,000 bytes a step to itself, until its input closes.
TRAIN = """
import select, socket, sys
server = socket.create_server(("127.0.0.1", 0))
near, far = socket.create_connection(server.getsockname()), server.accept()[0]
for step in range(1_000_000):
    near.sendall(bytes(1000))
    far.recv(1000, socket.MSG_WAITALL)
    sum(range(50_000))
    if select.select([0], [], [], 0.02)[0]:
        break
print(step + 1)
sys.exit(3)
"""
WHILE_RUNNING = {"memory_used_bytes", "memory_job_bytes", "step_median_seconds", "resource_ratio"}


def figures(path, wrapper):
    """One agent's, by metric and any further labels."""
    rows = rf'^mlprobe_(\w+){{.*pid="{wrapper.pid}"(?:,\w+="(\w+)")?}} (\S+)$'
    found = re.findall(rows, path.read_text() if path.exists() else "", re.MULTILINE)
    return {f"{name} {label}".strip(): float(value) for name, label, value in found}


def ours(wrapper, module):
    children = psutil.Process(wrapper.pid).children(recursive=True)
    return [p for p in children if f"prometheus.{module}" in str(p.as_dict(["cmdline"]))]


def test_ranks_share_one_file_and_one_analysis_and_leave_only_totals(tmp_path):
    require(not why_unavailable(), "user namespaces")
    (tmp_path / "train.py").write_text(TRAIN)
    path = tmp_path / "new" / "job.prom"
    options = ["-o", "run", "--prometheus", path, "--without", "report"]
    command = [*MLPROBE, "run", *options, "--", sys.executable, "train.py"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    start = functools.partial(subprocess.Popen, cwd=tmp_path, umask=0o077, text=True, **pipes)
    with (
        own_network() as apart,
        start([*apart, *command]) as one,
        start([*apart, *command]) as other,
    ):

        def leading():
            both = [(rank, figures(path, rank)) for rank in (one, other)]
            return [(rank, live) for rank, live in both if "steps_done" in live]

        ((leader, live),) = wait_until(leading, 200)
        follower = other if leader is one else one
        wait_until(lambda: figures(path, follower).get("sent_bytes_total loopback"))
        promtool("check", "metrics", text=path.read_text())
        assert {name.split()[0] for name in live} >= WHILE_RUNNING and live["running"] == 1
        assert live["step_median_seconds"] > 0.005
        assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o644, 0o755]
        helpers = [*ours(leader, "writer"), *ours(leader, "analyst")]
        assert (len(helpers), ours(follower, "analyst")) == (2, [])
        assert [c for p in helpers for c in p.net_connections("inet")] == []

        # Even a writer that is killed leaves no figures of a running job.
        ours(follower, "writer")[0].kill()
        ends = {rank: rank.communicate() for rank in (follower, leader)}
    assert ends[leader][1] == "" and "signal 9" in ends[follower][1]
    for rank, (steps, _) in ends.items():
        last = figures(path, rank)
        assert (rank.returncode, last["exit_code"], last["running"]) == (3, 3, 0)
        assert not {name.split()[0] for name in last} & WHILE_RUNNING
        assert 0 < last["sent_bytes_total loopback"] < 1000 * (int(steps) + 1)
    promtool("check", "metrics", text=path.read_text())
    assert os.listdir(path.parent) == [path.name] and not any(map(is_running, helpers))


def test_the_file_follows_a_job_that_outlives_mlprobe(tmp_path):
    path = tmp_path / "job.prom"
    command = [*MLPROBE, "run", "-o", tmp_path, "--prometheus", path, "--", "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as run:
        wait_until(lambda: "cpu_seconds_total" in figures(path, run))
        run.kill()
        run.wait()
        before = figures(path, run)["updated_timestamp_seconds"]
        wait_until(lambda: figures(path, run)["updated_timestamp_seconds"] > before)
        assert figures(path, run)["running"] == 1
    wait_until(lambda: figures(path, run)["running"] == 0)


def test_a_full_disk_costs_one_message_and_leaves_no_old_figures(tmp_path):
    require(not why_unavailable(), "user namespaces")
    (tmp_path / "small").mkdir()
    job = "until [ -e small/a.prom ]; do sleep 0.05; done; cat /dev/zero >small/full 2>&-"
    job += "; while [ -e small/a.prom ]; do sleep 0.05; cat /dev/zero >>small/full 2>&-; done"
    run = [*MLPROBE, "run", "--without", "report", "--prometheus", "small/a.prom"]
    done = subprocess.run(
        [
            *with_own_mounts("mount -t tmpfs -o size=64k none small"),
            *(
                "sh",
                "-c",
                '"$@"; echo $?; ls -A small; grep -hs ^mlprobe_running small/a.prom',
                "sh",
                *run,
                "--",
                "sh",
                "-c",
            ),
            f"{job}; cat /dev/zero >>small/full 2>&-; exit 3",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    # Removing the file frees a page, which the last update may get.
    assert re.fullmatch(r"3\n(full|a\.prom\nfull\nmlprobe_running\S+ 0)\n", done.stdout)
    assert done.stderr.count("No space left on device") == 1


def test_the_analysis_gives_way_when_the_job_nears_its_memory_limit(monkeypatch, capfd):
    helper = analyst.Analyst()
    helper.ask([], headroom.Tasks())
    (child,) = ours(psutil.Process(), "analyst")
    monkeypatch.setattr(analyst, "_LEAST_FREE_BYTES", 1 << 60)
    helper.look(headroom.Tasks())
    helper.ask([], headroom.Tasks())
    wait_until(lambda: not is_running(child))
    assert capfd.readouterr().err.count("of memory to spare") == 1


def test_a_folder_that_goes_missing_is_said_once_and_used_when_it_is_back(tmp_path, capfd):
    file = Textfile(path := tmp_path / "gone" / "a.prom")
    for _ in range(2):
        file.update(lines_of("a"))
    assert capfd.readouterr().err.count("No such file") == 1 and not path.parent.exists()
    path.parent.mkdir()
    file.update(lines_of("a"))
    assert 'run="a"' in path.read_text()


def test_another_programs_file_is_left_alone(tmp_path, capfd):
    (path := tmp_path / "apt.prom").write_text("apt_upgrades_pending 3\n")
    Textfile(path).update(lines_of("a"))
    assert path.read_text() == "apt_upgrades_pending 3\n"
    assert "holds something else" in capfd.readouterr().err


def test_a_folder_is_refused_before_the_job_starts(tmp_path):
    done = mlprobe("run", "--prometheus", tmp_path, "--", "echo", "started")
    assert (done.returncode, done.stdout, "is no file" in done.stderr) == (2, "", True)
