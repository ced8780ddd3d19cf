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


def bundle(folder, rank, network, reports):
    security = POD["securityContext"] | CONTAINER["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"]}
    *wrapper, output, dashes = CONTAINER["command"][: CONTAINER["command"].index("--") + 1]
    assert output.startswith("--output=/reports/")
    job = [sys.executable, JOBS / "two_ranks.py", "10.77.8.1", 5]
    command = [Path(sys.prefix, "bin/mlprobe"), *wrapper[1:], "--output=/reports/run", dashes, *job]
    borrowed = {"/usr", "/bin", "/lib", "/lib64", "/etc", sys.prefix, sys.base_prefix, str(JOBS)}
    mounts = [
        ("/proc", "proc", "proc", []),
        ("/dev", "tmpfs", "tmpfs", []),
        ("/sys", "sysfs", "sysfs", ["ro"]),
        ("/sys/fs/cgroup", "cgroup", "cgroup", ["ro"]),
        ("/tmp", "tmpfs", "tmpfs", []),
        *((path, "none", path, ["rbind", "ro"]) for path in sorted(borrowed) if Path(path).exists()),
        ("/reports", "none", str(reports), ["rbind"]),
    ]
    variables = f"PATH=/usr/bin RANK={rank} WORLD_SIZE=2 KUBERNETES_SERVICE_HOST=10.96.0.1"
    config = {
        "ociVersion": "1.0.2",
        "hostname": "trainer",
        "root": {"path": "root", "readonly": security["readOnlyRootFilesystem"]},
        "process": {
            "user": {"uid": security["runAsUser"], "gid": security["runAsGroup"]},
            "args": [*map(str, command)],
            "env": variables.split(),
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
                *({"type": kind} for kind in ("pid", "uts", "ipc", "mount")),
                {"type": "network", "path": f"/run/netns/{network}"},
            ],
            # With so many shares, it reaches its limit however busy the machine is.
            "resources": {"cpu": {"quota": 5_000, "period": 20_000, "shares": 100_000}},
        },
    }
    (folder / "root").mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("networks", [(0, 1), (0, 0)], ids=["two-pods", "one-pod"])
def test_two_containers_of_one_name_are_two_ranks_and_their_limit_is_named(tmp_path, networks):
    require(os.geteuid() == 0, "root, to start containers")
    require_program("runc")
    reports = tmp_path / "reports"
    reports.mkdir()
    reports.chmod(0o777)
    for rank, network in enumerate(networks):
        bundle(tmp_path / str(rank), rank, network, reports)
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
