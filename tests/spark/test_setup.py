"""When our event log is offered, and when Spark's own start-up script then takes it up."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mlprobe.agents.launch.spark_setup import prepare_event_log, why_no_log
from mlprobe.agents.sensors.jvm import scratch
from tests.harness import require, require_module
from tests.spark.watching import PRIVATE, require_namespaces

# Stands in for both of the JVMs that spark-class starts: the launcher, and then the driver.
JAVA = r"""#!/bin/bash
case "$*" in
*launcher.Main*) shift 4; printf '\0\n'; printf '%s\0' "$0" -cp jars "$@" ;;
*) printf '%s\n' "$@"; env | grep ^MLPROBE_SPARK; echo "BASH_ENV=$BASH_ENV" ;;
esac
"""


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "home" / "conf").mkdir(parents=True)
    (tmp_path / "job.py").write_text("# spark.extraListeners is not set here\nimport settings\n")
    return {"SPARK_HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}


@pytest.fixture
def submit(tmp_path, environment):
    """Runs a shell line with the offer made. `$@` is spark-submit, with a JVM that only prints."""
    require_module("pyspark")
    import pyspark

    home = Path(pyspark.__file__).parent
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "java").write_text(JAVA)
    (tmp_path / "bin" / "java").chmod(0o755)
    environment |= {"SPARK_HOME": str(home), "JAVA_HOME": str(tmp_path)}
    prepare_event_log(["spark-submit", "job.py"], environment, os.getpid())

    def run(line):
        command = ["sh", "-c", line, "sh", home / "bin" / "spark-submit"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return dict(line.partition("=")[::2] for line in done.stdout.splitlines())

    yield run
    scratch.sweep("spark")


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ('"$@" job.py', "/var/tmp"),
        ('"$@" --deploy-mode client job.py', "/var/tmp"),
        ('TMPDIR=/var/tmp "$@" job.py', "/dev/shm"),
    ],
)
def test_the_log_goes_to_a_private_folder_that_is_not_the_jobs_own(submit, line, place):
    require(shutil.disk_usage(place).free >= scratch.FREE_BYTES, f"room in {place}")
    folder = Path(submit(line)["-Dmlprobe.events"])
    assert (folder.parent, folder.stat().st_mode & 0o777) == (Path(place), 0o700)
    scratch.sweep("spark")
    assert not folder.exists()


def within(script):
    as_before = f"unshare --user --map-user={os.geteuid()}"
    return f"""{" ".join(PRIVATE)} --pid --fork sh -c '{script} && {as_before} "$@"' sh "$@" """


SMALL = "mount -t tmpfs -o size=1m none"


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ('ulimit -f 100000; "$@"', "ulimit -f"),
        ('ulimit -n 256; "$@"', "ulimit -f"),
        ('"$@" --conf spark.extraListeners=Mine', "sets its own"),
        ('"$@" --deploy-mode cluster', "cluster mode"),
        ('printf "spark.extraListeners Mine" >p; "$@" --properties-file p', "sets its own"),
        (
            'echo "spark.submit.deployMode cluster" >spark-defaults.conf; SPARK_CONF_DIR=. "$@"',
            "cluster mode",
        ),
        (within(f"{SMALL} /var/tmp && {SMALL} /dev/shm"), "GiB free"),
        (within("mount -t proc none /proc"), "pid namespace"),
    ],
)
def test_what_the_job_changes_after_it_starts_is_heeded(submit, line, why):
    if "unshare" in line:
        require_namespaces()
    seen = submit(line)
    assert "-Dspark.extraListeners" not in seen
    assert why in why_no_log(seen, os.geteuid())


def test_another_user_gets_no_log_and_no_error(submit):
    require_namespaces()
    seen = submit(f'unshare --user --map-user={os.geteuid() + 1} "$@"')
    assert "org.apache.spark.deploy.SparkSubmit" in seen
    assert "-Dspark.extraListeners" not in seen


@pytest.mark.parametrize("name", ["bash", "''", "x" * 5000, "../../../.."], ids=len)
def test_other_scripts_do_not_run_the_hook(submit, name):
    seen = submit(f"bash -xuc 'trap; declare -F' {name} 2>&1")
    assert seen == {"+ trap": "", "+ declare -F": ""}


@pytest.mark.parametrize(
    ("arguments", "path", "text"),
    [
        (["--deploy-mode", "cluster"], "x", ""),
        (["--conf", "spark.extraListeners=Mine"], "x", ""),
        (["--properties-file", "x"], "x", "spark.extraListeners Mine"),
        ([], "home/conf/spark-defaults.conf", "spark.submit.deployMode cluster"),
        ([], "settings.py", 'builder.config("spark.extraListeners", mine)'),
        (["go.sh"], "go.sh", 'spark-submit --deploy-mode "$MODE" app.jar'),
    ],
)
def test_nothing_is_added_where_it_could_mix_with_the_users_own(
    tmp_path, environment, arguments, path, text
):
    (tmp_path / path).write_text(text)
    before = dict(environment)
    prepare_event_log(["spark-submit", *arguments, "job.py"], environment, os.getpid())
    assert environment == before


@pytest.mark.parametrize("before", [{"PATH": "/nowhere"}, {"SPARK_HOME": "/", "BASH_ENV": "mine"}])
def test_nothing_is_added_without_spark_or_over_the_users_own_bash_env(before):
    environment = dict(before)
    prepare_event_log(["train"], environment, os.getpid())
    assert environment == before
