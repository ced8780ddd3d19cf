"""The small install of docs/record-only.md, made in a fresh environment."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from mlprobe import load, packages
from mlprobe.lab.launch import why_unavailable
from tests.cluster.test_hosts import remote_agents
from tests.harm.conditions import after
from tests.harness import mlprobe, require, summary_in, wait_until

CHECKOUT = Path(__file__).parents[1]
SPIN = "import os, time\nwhile not os.path.exists('enough'): sum(range(9999)); time.sleep(0.001)"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The folder of its programs."""
    home = tmp_path_factory.mktemp("small")
    page = (CHECKOUT / "docs/record-only.md").read_text()
    arguments = shlex.split(re.search(r"^    \S*pip (install .*)$", page, re.MULTILINE)[1])
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, *arguments, "-q", "--no-compile"], cwd=CHECKOUT, check=True)
    return home / "bin"


def run_in(small, *command, **options):
    environment = os.environ | {"PATH": f"{small}:/usr/bin:/bin", "COLUMNS": "400"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


def test_the_agents_packages_and_the_others_are_the_whole_of_a_plain_install():
    plain = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = (CHECKOUT / "requirements-agent.txt").read_text().splitlines()
    agents = {line for line in listed if not line.startswith("#")}
    assert agents < set(plain)
    others = {re.match(r"[\w-]+", line)[0] for line in set(plain) - agents}
    names = {"zmq": "pyzmq", "markdown_it": "markdown-it-py"}
    assert others == {names.get(module, module) for module in packages.NOT_FOR_RECORDING}


def test_it_records_what_the_full_install_then_reports(small, tmp_path):
    options = ["-o", "run", "--live", "--prometheus", "a.prom"]
    # The job goes on until the Prometheus file has said what it lacks.
    script = 'python -c "$0" & until grep -q "no step time" said; do sleep 0.1; done'
    script += "; until grep -qs memory_used_ a.prom; do sleep 0.1; done"
    script += "; cp a.prom live.prom; touch enough; wait; exit 3"
    run = ["mlprobe", "run", *options, "--", "sh", "-c", script, SPIN]
    done = run_in(small, "sh", "-c", '"$@" 2>said', "sh", *run, cwd=tmp_path)
    said = (tmp_path / "said").read_text()
    assert (done.returncode, said.count("mlprobe: "), said.count("only records")) == (3, 3, 3)
    assert said.endswith("On a machine with the full install: mlprobe report run\n")
    live = (tmp_path / "live.prom").read_text()
    assert all(f"mlprobe_{name}" in live for name in ("cpu_", "sent_", "memory_used_"))
    summary = load(tmp_path / "run").summary
    assert (summary["exit_code"], summary["complete"]) == (3, True)
    assert ("threads", "ok") in [(s["name"], s["state"]) for s in summary["sensors"]]
    assert not re.search("not found|switched off", str(summary["sensors"]))


def test_hosts_finds_it_on_the_other_hosts_path(small, tmp_path):
    require(not why_unavailable(), "user namespaces")
    # A host with a name of its own, where our own interpreter's path leads nowhere.
    setup = f"mount -t tmpfs none {shlex.quote(sys.prefix)} && hostname far && touch up"
    service = [small / "python", "-c", SPIN, f"service-{os.getpid()}"]
    script = "until grep -qs 'cpu_seconds_total.*node=.far' a.prom; do sleep 0.2; done"
    with subprocess.Popen([*after(setup, "unshare", "-rmu"), *service], cwd=tmp_path) as process:
        try:
            wait_until((tmp_path / "up").exists)
            enter = ["nsenter", f"-t{process.pid}", "-U", "-m", "-u", "--preserve-credentials"]
            ssh = shlex.join([*enter, "env", f"PATH={small}:/usr/bin:/bin", "sh", "-c", "exec sh"])
            options = ["--hosts", "far", "--ssh", ssh, "--match", f"{service[-1]}$"]
            options += ["-o", "run", "--prometheus", "a.prom"]
            done = mlprobe("run", *options, "--", "sh", "-c", script, cwd=tmp_path)
        finally:
            process.kill()
    assert done.returncode == 0, done.stderr
    summary = summary_in(tmp_path / "run")
    assert (summary["complete"], remote_agents(summary)) == (True, {})
    assert [p["pid"] for p in summary["processes"] if p["node"] == "far"] == [process.pid]


def test_doctor_says_that_it_only_records(small):
    done = run_in(small, "mlprobe", "doctor")
    rows = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert (done.returncode, done.stderr, rows["threads"].split()[1]) == (0, "", "ok")
    assert "only records" in rows["reports"]


@pytest.mark.parametrize(
    "verb",
    ["report .", "top", "compare . .", "export --to perfetto .", "predict .", "study", "demo"],
)
def test_other_verbs_say_what_to_install(small, verb):
    done = run_in(small, "mlprobe", *verb.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 2)
    assert "only records" in done.stderr and "pip install ." in done.stderr


def test_steps_can_be_marked_and_the_rest_of_the_api_says_what_to_install(small):
    done = run_in(small, "python", "-c", "import mlprobe; mlprobe.step(); mlprobe.load")
    assert "mlprobe.load needs pandas, which is missing: this install only records" in done.stderr
