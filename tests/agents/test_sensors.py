import contextlib
import json
import os
import socket
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.agents.budget import Budget
from mlprobe.agents.scopes import Named
from mlprobe.agents.sensors.network.flows import Flows
from mlprobe.agents.sensors.python import pyspy
from mlprobe.agents.sensors.sensor import Unavailable
from mlprobe.agents.sensors.system import cgroup, tree
from mlprobe.agents.sensors.system.holdings import Holdings
from mlprobe.recording.header import Header
from mlprobe.recording.reader import read
from mlprobe.recording.writer import Writer
from tests.harness import MLPROBE, job, profile, require, require_program, summary_in, verdict

seeded = settings(derandomize=True, deadline=None, max_examples=60)


@contextlib.contextmanager
def sink(host):
    """A server that is no part of the job."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener:

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    with listener.accept()[0] as client:
                        while client.recv(1 << 16):
                            pass

        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(("host", "written"), [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")])
def test_short_connections_are_counted_to_the_byte(tmp_path, host, written):
    with sink(host) as port:
        flows = profile(tmp_path, *job("alone.py", "short_connections", host, port))["flows"]
    assert [f["sent_bytes"] for f in flows if f["remote"] == f"{written}:{port}"] == [10_000] * 300
    assert not [flow for flow in flows if flow["local"] == f"{written}:{port}"]


def test_new_and_long_quiet_connections_are_seen_though_ticks_are_a_second_apart(tmp_path):
    writer = Writer(tmp_path / "a.mlprobe", Header(node="n", started_at=0, command=[]))
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket() as sender,
        subprocess.Popen("cat", stdin=subprocess.PIPE, pass_fds=[sender.fileno()]) as holder,
    ):
        processes = tree.Tree(writer, Named([holder.pid], 0), Budget(100))
        flows = Flows(writer, processes, Holdings(writer, processes), None, Budget(100))
        flows.start()
        flows.tick(0)
        sender.connect(server.getsockname())
        for second in range(1, 10):
            sender.send(bytes(second * (second in (2, 9))))
            flows.tick(second * 10**6)
    writer.close(10**7)
    samples = read(tmp_path / "a.mlprobe")["flow_samples"].query("sent_bytes > 0")
    assert samples[["t_us", "sent_bytes"]].to_numpy().tolist() == [[2e6, 2], [9e6, 9]]


def test_a_strangers_traffic_is_not_the_jobs(tmp_path):
    with sink("127.0.0.1") as port, socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(bytes(100_000))
        flows = profile(tmp_path, "sleep", "1")["flows"]
    assert not [flow for flow in flows if str(port) in flow["local"] + flow["remote"]]


def test_flows_are_seen_inside_a_private_network_namespace(tmp_path):
    require(subprocess.run(["unshare", "-Urn", "true"]).returncode == 0, "user namespaces")
    both = 'PATH=$PATH:/usr/sbin; ip link set lo up; RANK=1 "$@" & RANK=0 "$@"; wait'
    variables = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    command = ["unshare", "-Urn", "sh", "-c", both, "sh", *job("pair.py", "bulk", 2)]
    # The agent gets a network of its own too, or it would list other tests' short connections.
    apart = ["unshare", "-Ucn", *MLPROBE, "run", "-o", tmp_path, "--"]
    subprocess.run([*apart, *map(str, command)], env=os.environ | variables, check=True, timeout=60)
    one, other = summary_in(tmp_path)["flows"]
    assert one["sent_bytes"] == other["received_bytes"] > 1_000_000
    assert None not in (one["pid"], other["pid"])


FAKE_NVML = """
#include <stdlib.h>
#include <string.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { *handle = handle; return 0; }
int nvmlDeviceGetMinorNumber(void *handle, unsigned *minor) { *minor = 3; return 0; }
int nvmlDeviceGetName(void *handle, char *name, unsigned size) { strcpy(name, "Mock"); return 0; }
int nvmlDeviceGetMemoryInfo(void *handle, void *memory) { return 0; }
int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates) { rates[0] = BUSY; return 0; }
"""


@pytest.mark.parametrize(("busy", "expected"), [(97, "gpu"), (10, "cpu"), (None, "unknown")])
def test_a_spinning_holder_of_a_gpu_is_judged_by_nvml(tmp_path, busy, expected):
    require_program("cc")
    require(subprocess.run(["unshare", "-Urm", "true"]).returncode == 0, "user namespaces")
    source = FAKE_NVML if busy else "int nvmlInitWithFlags(unsigned flags) { return 9; }"
    build = ["cc", "-shared", "-fPIC", f"-DBUSY={busy}", "-xc", "-", "-o", "libnvidia-ml.so.1"]
    subprocess.run(build, input=source, text=True, cwd=tmp_path, check=True)
    holder = 'mount -t tmpfs none /dev && exec "$@" 5>/dev/nvidia3'
    command = ["unshare", "-Urm", "sh", "-c", holder, "sh", *job("alone.py", "serialize")]
    summary = profile(tmp_path, *command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert verdict(summary) == expected
    state = next(sensor["state"] for sensor in summary["sensors"] if sensor["name"] == "gpu")
    assert state == ("ok" if busy else "off")


def test_it_works_as_an_ordinary_user(tmp_path):
    command = [*MLPROBE, "run", "-o", tmp_path, "--", *job("alone.py", "aliased")]
    if os.geteuid() == 0:
        # The one capability lets it read an installation in root's home, and helps no sensor.
        drop = "--reuid 65534 --regid 65534 --clear-groups"
        keep = "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
        command = ["setpriv", *drop.split(), *keep.split(), *command]
        tmp_path.chmod(0o777)
    subprocess.run(command, check=True, capture_output=True)
    summary = summary_in(tmp_path)
    assert verdict(summary, "activity") == ("cpu", "serialization")
    states = {sensor["name"]: sensor["state"] for sensor in summary["sensors"]}
    assert states["threads"] == states["flows"] == states["python_stacks"] == "ok"


def test_a_process_that_refuses_ptrace_still_gets_a_verdict_and_the_fix(tmp_path):
    undumpable = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
    spin = f"{undumpable}\nend = time.time() + 3\nwhile time.time() < end: pass"
    command = [*MLPROBE, "run", "-o", tmp_path, "--", sys.executable, "-c", spin]
    if os.geteuid() == 0:
        command = ["setpriv", "--bounding-set", "-sys_ptrace", *command]
    subprocess.run(command, check=True, capture_output=True)
    summary = summary_in(tmp_path)
    assert verdict(summary, "activity", "confidence") == ("cpu", "unknown", "medium")
    stacks = next(sensor for sensor in summary["sensors"] if sensor["name"] == "python_stacks")
    assert stacks["state"] == "off"
    assert "ptrace" in stacks["reason"]


@seeded
@given(st.text(max_size=15))
def test_stat_survives_any_process_name(name):
    fields = " ".join(["S", "77", *["0"] * 15, "3", *["0"] * 30])
    stat = tree.parse_stat(f"12 ({name}) {fields}\n".encode())
    assert (stat.name, stat.state, stat.parent_pid, stat.threads) == (name, "S", 77, 3)


@seeded
@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=1, max_size=8))
def test_a_trace_gives_back_the_stacks_that_made_it(stacks):
    def event(phase, name, time):
        return {
            "args": {"filename": "f", "line": 1},
            "name": name,
            "ph": phase,
            "tid": 9,
            "ts": time,
        }

    events, held = [event("B", "thread (41): MainThread", 0)], []
    for time, stack in enumerate([*stacks, []]):
        shared = sum(
            held[:depth] == stack[:depth] for depth in range(1, min(len(held), len(stack)) + 1)
        )
        events += [event("E", name, time) for name in reversed(held[shared:])]
        events += [event("B", name, time) for name in stack[shared:]]
        held = stack
    spans = list(pyspy.parse_trace(json.dumps(events).encode()))
    replayed = [[f.function for f in s.frames] for s in spans for _ in range(s.start_us, s.end_us)]
    assert replayed == stacks
    assert {span.tid for span in spans} == {41}


def test_the_tightest_quota_is_found_in_either_cgroup_version(tmp_path):
    for path, text in {
        "v2/a/cpu.max": "50000 100000\n",
        "v2/a/cpu.stat": "usage_usec 1\nthrottled_usec 7\n",
        "v2/a/b/cpu.max": "max 100000\n",
        "v2/a/b/cpu.stat": "usage_usec 1\n",
        "v1/cpu,cpuacct/cpu.cfs_quota_us": "150000\n",
        "v1/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "v1/cpu,cpuacct/cpu.stat": "throttled_time 9000\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    quota, folder = cgroup.tightest_limit(tmp_path / "v2", "0::/a/b\n")
    assert (quota, cgroup.throttled_us(folder)) == (500, 7)
    quota, folder = cgroup.tightest_limit(tmp_path / "v1", "3:cpu,cpuacct:/docker/x\n")
    assert (quota, cgroup.throttled_us(folder)) == (1500, 9)
    with pytest.raises(Unavailable):
        cgroup.tightest_limit(tmp_path, "0::/\n")
