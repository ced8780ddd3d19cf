"""The sensors on kernels that say less, and on jobs with namespaces and cgroups of their own."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import mlprobe as api
from mlprobe.agents.budget import Budget
from mlprobe.agents.scopes import Named
from mlprobe.agents.sensors.network import sockdiag
from mlprobe.agents.sensors.network.flows import Flows
from mlprobe.agents.sensors.sensor import Unavailable
from mlprobe.agents.sensors.system import cgroup, holdings
from mlprobe.agents.sensors.system.tree import Tree
from mlprobe.recording.header import Header
from mlprobe.recording.reader import read
from mlprobe.recording.schema import TABLES
from mlprobe.recording.writer import Writer
from tests.harness import MLPROBE, require, summary_in, verdict
from tests.rewrite import rewrite

CORPUS = Path(__file__).parents[1] / "corpus" / "recordings"
UNSHARE = ["unshare", "--map-root-user"]


@pytest.fixture
def _namespaces():
    require(subprocess.run([*UNSHARE, "true"]).returncode == 0, "user namespaces")


def sensor_in(summary, name):
    return next(row for row in summary["sensors"] if row["name"] == name)


def recording_in(folder):
    return read(next(folder.glob("*.mlprobe")))


# The thread's folder in /proc is covered by one that links to only some of its files.
HIDING = """
folder=$1 kept=$2 wchan=$3; shift 3
mkdir "$folder/proc" && mount --rbind /proc "$folder/proc" && mount --make-rprivate / || exit
$JOB & task=$!/task/$!
mount -t tmpfs -o size=64k none /proc/$task || exit
for name in $kept; do ln -s "$folder/proc/$task/$name" /proc/$task/; done
if [ "$wchan" ]; then printf "$wchan" > /proc/$task/wchan; fi
"$@" $!
"""
WAITER = """
import os, signal, socket, sys, threading, time
class Next(Exception): pass
def interrupt(*_): raise Next
signal.signal(signal.SIGALRM, interrupt)
lock, (pipe, _), (unix, _) = threading.Lock(), os.pipe(), socket.socketpair()
lock.acquire()
waits = (lambda: time.sleep(9), lock.acquire, lambda: os.read(pipe, 1), lambda: unix.recv(1))
while True:
    for wait in waits:
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.15)
            wait()
        except Next:
            pass
"""


def waits_without_wchan(folder, kept, wchan):
    """The job is sampled for a while, and ends with its pid namespace."""
    (folder / "job.py").write_text(WAITER)
    attach = [*MLPROBE, "attach", "-o", folder / "run", "--duration", "4", "--budget", "50"]
    attach += ["--without", "report,python_stacks"]
    command = [*UNSHARE, "-pf", "--mount-proc", "sh", "-c", HIDING, "sh", folder, kept, wchan]
    variables = os.environ | {"JOB": f"{sys.executable} {folder / 'job.py'}"}
    subprocess.run([*command, *attach], env=variables, check=True, timeout=120)
    recording = recording_in(folder / "run")
    assert recording["threads"].thread.nunique() == 1
    return set(recording["waits"].channel), sensor_in(api.load(folder / "run").summary, "threads")


@pytest.mark.usefixtures("_namespaces")
def test_where_wchan_reads_0_the_system_call_names_the_wait(tmp_path):
    channels, sensor = waits_without_wchan(tmp_path, "stat schedstat comm syscall", "0")
    assert channels >= {"nanosleep", "futex", "pipe_io", "unix_stream"}
    assert sensor["state"] == "ok"


@pytest.mark.usefixtures("_namespaces")
def test_without_wchan_or_system_calls_a_thread_stays_one_and_the_loss_is_said(tmp_path):
    channels, sensor = waits_without_wchan(tmp_path, "stat schedstat comm", "")
    assert channels == {""}
    assert sensor["state"] == "partial"
    assert "what a thread waits for" in sensor["reason"]


def edited(case, folder, table, **values):
    """The summary of a stored run in which some columns hold other values."""
    columns = [column.partition(":")[0] for column in TABLES[table].split()]

    def edit(t_us, chunk):
        cells = chunk.get(table, [])
        for name, value in values.items():
            for index in range(columns.index(name), len(cells), len(columns)):
                cells[index] = value(cells[index]) if callable(value) else value

    for path in (CORPUS / case).glob("*.mlprobe"):
        rewrite(path, folder, edit)
    return api.load(folder).summary


def test_a_disk_bound_job_is_known_by_its_state_alone(tmp_path):
    summary = edited("naps", tmp_path, "waits", state=lambda s: s.replace("S", "D"), channel="")
    assert verdict(summary) == "disk"


@pytest.mark.parametrize("limited", [{}, {"window_limited_us": -1}], ids=["4.19", "4.9"])
def test_nagle_is_found_without_the_receivers_window(tmp_path, limited):
    summary = edited("nagle_stall", tmp_path, "flow_samples", window_bytes=-1, **limited)
    assert "nagle_stall" in [finding["kind"] for finding in summary["findings"]]


def flow_as_seen_with(size, folder, monkeypatch):
    """A real connection whose receiver does not read, with `tcp_info` cut to this size."""
    whole = sockdiag.parse_info
    monkeypatch.setattr(sockdiag, "parse_info", lambda raw: whole(raw[:size]))
    writer = Writer(folder / "a.mlprobe", Header(node="n", started_at=0, command=[]))
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as sender,
        subprocess.Popen("cat", stdin=subprocess.PIPE, pass_fds=[sender.fileno()]) as holder,
    ):
        tree = Tree(writer, Named([holder.pid], 0), Budget(100))
        flows = Flows(writer, tree, holdings.Holdings(writer, tree), None, Budget(100))
        flows.start()
        flows.tick(0)
        sender.send(bytes(1 << 24), socket.MSG_DONTWAIT)
        flows.finish(1)
    writer.close(1)
    return recording_in(folder)


@pytest.mark.parametrize(
    ("size", "unknown"),
    [
        (232, set()),
        (224, {"window_bytes"}),
        (192, {"window_bytes"}),
        (160, {"window_bytes", "busy_us", "window_limited_us"}),
        (144, {"window_bytes", "busy_us", "window_limited_us"}),
    ],
)
def test_what_a_short_tcp_info_lacks_is_not_read_as_zero(tmp_path, monkeypatch, size, unknown):
    recording = flow_as_seen_with(size, tmp_path, monkeypatch)
    last = recording["flow_samples"].iloc[-1]
    assert set(last.index[last < 0]) == unknown
    assert last[["sent_segments", "unsent_bytes"]].min() > 0
    assert last.sent_bytes > 1000
    assert recording["sensors"].reason.str.contains("segments").any() == (size < 160)


def test_a_tcp_info_without_bytes_turns_the_sensor_off(tmp_path, monkeypatch):
    with pytest.raises(Unavailable, match="does not count a connection's bytes"):
        flow_as_seen_with(104, tmp_path, monkeypatch)


def test_the_quota_is_that_of_the_busiest_process_and_not_the_agents(tmp_path, monkeypatch):
    writer = Writer(tmp_path / "a.mlprobe", Header(node="n", started_at=0, command=[]))
    memberships = {"/proc/1/cgroup": "0::/ssh\n", "/proc/2/cgroup": "0::/executor\n"}
    for name, quota in (("ssh", "max"), ("executor", "50000")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "cpu.max").write_text(f"{quota} 100000")
        (tmp_path / name / "cpu.stat").write_text("throttled_usec 900")
    read_text = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda p: memberships.get(str(p)) or read_text(p))
    monkeypatch.setattr(cgroup, "ROOT", tmp_path)
    tree = SimpleNamespace(processes={})
    sensor = cgroup.Cgroup(writer, tree)
    for pid, cores in ((1, 0.0), (2, 0.5)):
        tree.processes[pid] = SimpleNamespace(pid=pid, cores_used=cores, alive=True)
        sensor.survey(pid)
    (tmp_path / "executor" / "cpu.stat").write_text("throttled_usec 950")
    sensor.survey(3)
    (tmp_path / "executor" / "cpu.stat").unlink()  # a container's cgroup goes with it
    sensor.finish(4)
    writer.close(4)
    assert recording_in(tmp_path)["cgroup"].to_numpy().tolist() == [[2, 500, 0], [3, 500, 50]]


def test_network_mounts_are_read_from_a_mount_table():
    table = "a / overlay rw 0 0\nnas:/x /my\\040data nfs4 rw 0 0\nb /s3 fuse.s3fs ro 0 0\n"
    assert holdings.network_mounts(table) == ("/my data/", "/s3/")


@pytest.mark.usefixtures("_namespaces")
def test_another_namespaces_proc_is_said_and_no_stranger_is_recorded(tmp_path):
    command = [*UNSHARE, "-pf", *MLPROBE, "run", "-o", tmp_path, "--", "sleep", "1"]
    subprocess.run(command, check=True, timeout=120)
    assert recording_in(tmp_path)["processes"].empty
    assert "another pid namespace" in sensor_in(summary_in(tmp_path), "processes")["reason"]
