"""The room that a real process has, by its own limits."""

import contextlib
import math
import os
import subprocess

import pytest

from mlprobe.agents.kernel import headroom
from tests.harness import require


@contextlib.contextmanager
def waiting(setup, *prefix):
    command = [*prefix, "bash", "-c", f"{setup}; echo; read"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        yield process.pid


def test_limits_are_the_processs_own():
    with waiting("exec 5</dev/null 200</dev/null; ulimit -f 100 -n 20 -v 500000") as pid:
        assert headroom.file_bytes(pid) == 100 * 1024
        assert headroom.descriptors(pid) == 20 - 4  # the one above the limit takes no place
        assert 400_000 * 1024 < headroom.address_bytes(pid) < 500_000 * 1024
    assert headroom.file_bytes(pid) == math.inf


def test_free_space_is_judged_in_the_processs_own_mounts(tmp_path):
    require(subprocess.run(["unshare", "-Urm", "true"]).returncode == 0, "user namespaces")
    with waiting(f"cd {tmp_path}; mount -t tmpfs -o size=64k none .", "unshare", "-Urm") as pid:
        assert headroom.disk_bytes(pid, str(tmp_path)) == 64 * 1024
        assert headroom.disk_bytes(pid, "missing") == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_another_users_limit_on_tasks_binds_its_threads_and_not_our_processes():
    user = ["setpriv", "--reuid", str(3_000_000 + os.getpid())]
    with waiting("ulimit -u 40", *user) as pid, waiting("true", *user):
        inside = headroom.tasks(pid, inside=True)
        assert (inside.limit, inside.used, inside.spare) == (40, 2, 18)
        assert headroom.tasks(pid).limit > 40


def test_the_tightest_cgroup_counts_even_if_it_is_a_parent(tmp_path, monkeypatch):
    monkeypatch.setattr(headroom, "CGROUPS", tmp_path)
    read = headroom._read
    monkeypatch.setattr(
        headroom, "_read", lambda path: "0::/pod/job\n" if path.endswith("/cgroup") else read(path)
    )
    for folder, limit, used in [("", "max", 900), ("pod", 100, 95), ("pod/job", 50, 5)]:
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "pids.max").write_text(f"{limit}\n")
        (tmp_path / folder / "pids.current").write_text(f"{used}\n")
    assert headroom.tasks(os.getpid())[:2] == (100, 95)
