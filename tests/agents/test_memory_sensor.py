"""The memory sensor, on real processes and in a real cgroup."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mlprobe import load
from mlprobe.agents.kernel import memory_limits, pages
from tests.harm.conditions import after
from tests.harness import MLPROBE, job, mlprobe, profile, require, summary_in, wait_until

MB = 1 << 20


@pytest.fixture
def limited():
    """A prefix for a command, which puts it in a new cgroup of 300 MiB without swap."""
    limits = {"memory.max": 300 * MB, "memory.limit_in_bytes": 300 * MB}
    no_swap = {"memory.swap.max": 0, "memory.swappiness": 0}
    for parent in memory_limits.memory_cgroups(Path("/proc/self/cgroup").read_text()):
        folder = parent / f"mlprobe-test-{os.getpid()}"
        with contextlib.suppress(OSError):
            folder.mkdir()
            if any((folder / name).exists() for name in limits):
                break
            folder.rmdir()
    else:
        require(False, "a memory cgroup that may be written to")
    for name, value in (limits | no_swap).items():
        if (folder / name).exists():
            (folder / name).write_text(str(value))
    yield after(f"echo 0 >{folder}/cgroup.procs")
    wait_until(lambda: not (folder / "cgroup.procs").read_text())
    folder.rmdir()


def test_pages_that_forks_share_count_once(tmp_path):
    summary = profile(tmp_path, *job("memory.py", "--hold=150", "--shared=50", "--forks=3"))
    assert 190 * MB < summary["memory"][0]["peak_bytes"] < 250 * MB  # resident sizes add to 750
    assert not any(row["kind"] == "memory_growth" for row in summary["findings"])


@pytest.mark.parametrize(
    "options",
    [
        "--forks=1 --items=500000 --array=20",
        "--forks=8 --items=300000",
        "--forks=100 --items=30000 --seconds=3",
        "--forks=4 --items=1000000 --read=0 --parent-reads",
        "--forks=4 --items=1000 --own-shared=40",
    ],
)
def test_the_peak_is_what_the_kernel_charges_forked_loaders(tmp_path, options):
    loaders = job("forked_loaders.py", "--seconds=1.5", *options.split())
    done = mlprobe("run", "--without", "report", "-o", tmp_path, "--", *loaders)
    peak_bytes = load(tmp_path).summary["memory"][0]["peak_bytes"]
    assert peak_bytes == pytest.approx(json.loads(done.stdout)["held_bytes"], rel=0.15)


def test_a_sample_finds_the_part_of_its_pages_that_a_fork_has_copied():
    program = """if True:
        import os, sys
        held = bytearray(b"x") * (200 << 20)
        if os.fork():
            sys.exit(os.wait()[1])
        print(os.getpid(), flush=True)
        input()
        held[: 50 << 20 : 4096] = bytes((50 << 20) // 4096)
        print(flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        pid = int(parent.stdout.readline())
        sample = pages.choose_sample(pid, 128)
        before = pages.shared_part(sample.places, pid)
        print(file=parent.stdin, flush=True)
        parent.stdout.readline()
        after = pages.shared_part(sample.places, pid)
        parent.communicate("\n")
    assert sample.resident_bytes == pytest.approx(205 * MB, rel=0.1)
    assert (before, after) == pytest.approx((1, 0.75), abs=0.04)
    with pytest.raises(OSError):
        pages.shared_part(sample.places, pid)


def test_a_kill_is_reported_although_the_kernel_takes_the_agent_first(tmp_path, limited):
    command = [*limited, *MLPROBE, "run", "-o", tmp_path, "--"]
    leaking = job("memory.py", "--leak=40", "--seconds=60")
    done = subprocess.run([*command, *leaking], capture_output=True, text=True, timeout=120)
    summary, pid = summary_in(tmp_path), int(done.stdout)
    assert (done.returncode, summary["exit_code"]) == (-signal.SIGKILL, 137)
    (memory,) = summary["memory"]
    assert (memory["limit_bytes"], memory["limit_of"]) == (300 * MB, "cgroup")
    assert memory["oom_kill"]["pid"] == pid
    assert summary["findings"][0]["kind"] == "memory_pressure"
    assert f"Out of memory: the kernel killed pid {pid}" in done.stderr
    assert f"the kernel killed pid {pid}" in (tmp_path / "report.html").read_text()


def test_the_fork_that_grew_is_named_in_a_cgroup_that_the_job_entered(tmp_path, limited):
    leaking = job("memory.py", "--hold=60", "--forks=2", "--leak=40", "--seconds=9")
    done = mlprobe("run", "-o", tmp_path, "--", *limited, *leaking)
    _, grower, _ = map(int, done.stdout.split())
    kill = summary_in(tmp_path)["memory"][0]["oom_kill"]
    assert (done.returncode, kill["pid"], kill["grew_pid"]) == (1, grower, grower)


def test_another_sigkill_is_not_called_out_of_memory(tmp_path, limited):
    dying = job("memory.py", "--hold=100", "--seconds=2", "--sigkill")
    done = mlprobe("run", "-o", tmp_path, "--", *limited, *dying)
    assert done.returncode == -signal.SIGKILL
    assert not any(node["oom_kill"] for node in summary_in(tmp_path)["memory"])
    assert "Out of memory" not in done.stderr


def test_version_2_gives_the_tightest_limit_what_is_under_it_and_its_kills(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 600 kB\n",
        "proc/vmstat": "oom_kill 7\n",
        "cg/job/memory.stat": "anon 3000\nfile 90000\nshmem 500\n",
        "cg/job/memory.max": "8000\n",
        "cg/job/memory.high": "max\n",
        "cg/job/task/memory.stat": "anon 2000\nfile 90000\nshmem 100\n",
        "cg/job/task/memory.max": "max\n",
        "cg/job/task/memory.events": "max 4\noom 1\noom_kill 1\n",
        "cg/job/task/memory.pressure": "some avg10=0.00 total=42\nfull avg10=0.00 total=9\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    cgroups, proc = (
        memory_limits.memory_cgroups("0::/job/task\n", tmp_path / "cg"),
        tmp_path / "proc",
    )
    assert memory_limits.tightest(cgroups, proc) == (8000, 3500, True, 2100, 42)
    assert memory_limits.tightest([], proc) == (1_024_000, 409_600, False, -1, -1)

    kills = memory_limits.KillCount(cgroups, proc)
    (proc / "vmstat").write_text("oom_kill 8\n")  # in another cgroup
    assert kills.new() == 0
    (cgroups[0] / "memory.events").unlink()  # as systemd does once the cgroup is empty
    (proc / "vmstat").write_text("oom_kill 9\n")
    assert kills.new() == 1
