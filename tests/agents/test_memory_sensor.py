"""The memory sensor, on real processes and in a real cgroup."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from mlprobe.agents.kernel import memory_limits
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
