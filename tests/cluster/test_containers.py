"""Two ranks under runc, with the limits that deploy/job.yaml puts on its pods."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.lab.launch import program
from tests.cluster.places import JOBS, ranks
from tests.harness import require, require_program, summary_in

MANIFEST = Path(__file__).parents[2] / "deploy/job.yaml"
_, JOB = yaml.safe_load_all(MANIFEST.read_text())
POD = JOB["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
# Each container gets a network of its own, or both get the first, as those of one pod do.
BOTH = """
set -e
mount -t tmpfs none /run
$0 netns add 0; $0 netns add 1
$0 link add link0 netns 0 type veth peer link1 netns 1
for n in 0 1; do
  $0 -n $n address add 10.77.8.$((n + 1))/24 dev link$n
  $0 -n $n link set link$n up; $0 -n $n link set lo up
done
runc run --bundle 0 mlprobe-$$-0 & runc run --bundle 1 mlprobe-$$-1; wait $!
"""


# The second joins the first one's processes, as `kubectl debug --target` does.
ATTACHED = """
set -e
runc run --detach --pid-file pid --bundle job mlprobe-$$-job >log 2>&1 </dev/null
trap 'runc delete --force mlprobe-$$-job' EXIT
sed -i "s/TARGET/$(cat pid)/" debug/config.json
runc run --bundle debug mlprobe-$$-debug
"""
MLPROBE = Path(sys.prefix, "bin/mlprobe")
# With so many shares, it reaches its limit however busy the machine is.
LIMITED = {"cpu": {"quota": 5_000, "period": 20_000, "shares": 100_000}}


@pytest.fixture
def reports(tmp_path):
    require(os.geteuid() == 0, "root, to start containers")
    require_program("runc")
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports").chmod(0o777)
    return tmp_path / "reports"


def bundle(folder, command, reports, joins, resources, variables=""):
    """`joins` has the path of each namespace that is not new."""
    security = POD["securityContext"] | CONTAINER["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"]}
    borrowed = {"/usr", "/bin", "/lib", "/lib64", "/etc", sys.prefix, sys.base_prefix, str(JOBS)}
    mounts = [
        ("/proc", "proc", "proc", []),
        ("/dev", "tmpfs", "tmpfs", []),
        ("/sys", "sysfs", "sysfs", ["ro"]),
        ("/sys/fs/cgroup", "cgroup", "cgroup", ["ro"]),
        ("/tmp", "tmpfs", "tmpfs", []),
        *(
            (path, "none", path, ["rbind", "ro"])
            for path in sorted(borrowed)
            if Path(path).exists()
        ),
        ("/reports", "none", str(reports), ["rbind"]),
    ]
    config = {
        "ociVersion": "1.0.2",
        "hostname": "trainer",
        "root": {"path": "root", "readonly": security["readOnlyRootFilesystem"]},
        "process": {
            "user": {"uid": security["runAsUser"], "gid": security["runAsGroup"]},
            "args": [*map(str, command)],
            "env": f"PATH=/usr/bin KUBERNETES_SERVICE_HOST=10.96.0.1 {variables}".split(),
            "cwd": "/",
            "capabilities": {},
            "noNewPrivileges": not security["allowPrivilegeEscalation"],
        },
        "mounts": [
            {"destination": at, "type": kind, "source": source, "options": options}
            for at, kind, source, options in mounts
        ],
        "linux": {
            "namespaces": [
                {"type": kind, "path": joins.get(kind, "")}
                for kind in ("pid", "uts", "ipc", "mount", "network", "cgroup")
            ],
            "resources": resources,
        },
    }
    (folder / "root").mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("networks", [(0, 1), (0, 0)], ids=["two-pods", "one-pod"])
def test_two_containers_of_one_name_are_two_ranks_and_their_limit_is_named(
    tmp_path, reports, networks
):
    _, verb, output, dashes = CONTAINER["command"][:4]
    wrapper = [MLPROBE, verb, output.replace("$(RUN_ID)", "run"), dashes]
    job = [sys.executable, JOBS / "two_ranks.py", "10.77.8.1", 5]
    for rank, network in enumerate(networks):
        joins, variables = {"network": f"/run/netns/{network}"}, f"RANK={rank} WORLD_SIZE=2"
        bundle(tmp_path / str(rank), [*wrapper, *job], reports, joins, LIMITED, variables)
    command = ["unshare", "--mount", "bash", "-c", BOTH, program("ip")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Report:") == 1, done.stderr

    summary = summary_in(reports / "run")
    workers = [process for process in summary["processes"] if process["role"] == "worker"]
    assert ranks(summary) == [0, 1]
    assert sorted(worker["node"] for worker in workers) == ["trainer", "trainer#2"]
    tables = analyze_paths([reports / "run"]).tables
    code = tables["code"][tables["code"].frames.map(lambda path: "two_ranks.py" in str(path))]
    assert set(code.node) == {"trainer", "trainer#2"}
    assert set(tables["flows"].peer_node) == {"trainer", "trainer#2"}

    assert summary["verdict"]["bottleneck"] == "cpu"
    assert "cpu_throttled" in [finding["kind"] for finding in summary["findings"]]
    assert summary["verdict"]["remedy"] == "raise_cpu_limit"
    assert "resources.limits.cpu" in summary["verdict"]["advice"]


def test_a_debug_container_sees_the_limits_of_the_one_that_it_attaches_to(tmp_path, reports):
    job = [sys.executable, "-c", "while True: sum(range(100_000))"]
    bundle(tmp_path / "job", job, reports, {}, LIMITED | {"memory": {"limit": 400 << 20}})
    attach = [MLPROBE, "attach", "-o", "/reports/run", "--duration", 4, "--without", "report", 1]
    bundle(tmp_path / "debug", attach, reports, {"pid": "/proc/TARGET/ns/pid"}, {})
    done = subprocess.run(["bash", "-c", ATTACHED], cwd=tmp_path, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stderr

    analysis = analyze_paths([reports / "run"])
    assert list(analysis.tables["nodes"].quota_cores) == [0.25]
    assert analysis.summary.memory[0].limit_bytes == 400 << 20
    assert analysis.summary.activities["compute"] > 0.5
