"""The processes of a Spark job: a master and a driver, and a daemon on each node with executors."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from mlprobe.errors import MlprobeError
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.launch.cluster import Cluster
from mlprobe.targets.launch.program import Program, python_program, require
from mlprobe.targets.spark.settings import QUICK_JVM, executor_memory_mib
from mlprobe.targets.work import Work

OLDEST_JAVA = 17
GET_JAVA = "On Debian or Ubuntu, install default-jre-headless; or point JAVA_HOME at one."


def prepare() -> None:
    require("pyspark", extra="spark")
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if java is None:
        where = f"JAVA_HOME ({home})" if home else "PATH"
        raise MlprobeError(f"Spark needs Java {OLDEST_JAVA}+, and {where} has none. {GET_JAVA}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if version and int(version[1]) < OLDEST_JAVA:
        raise MlprobeError(f"Spark needs Java {OLDEST_JAVA}+, not Java {version[1]}. {GET_JAVA}")


def programs(work: Work, cluster: Cluster, scratch: Path) -> list[Program]:
    addresses = cluster.addresses(master=[0])
    assignment = Assignment(work, cluster.rank, cluster.threads, addresses)
    environment = _environment(cluster.address, scratch)
    master = addresses["master"][0]

    def daemon(name: str, main_class: str, *arguments: str) -> Program:
        program = python_program(name, "spark.daemon", assignment, environment, service=True)
        program.command.extend(
            [f"org.apache.spark.deploy.{main_class}", "--host", cluster.address, *arguments]
        )
        return program

    planned = []
    if cluster.rank == 0:
        planned += [
            daemon("master", "master.Master", "--port", master.split(":")[1]),
            python_program("driver", "spark.driver", assignment, environment),
        ]
    if executors := len(cluster.local(cluster.worker_ranks)):
        offer = ["--cores", str(executors), "--memory", f"{executors * executor_memory_mib(work)}m"]
        place = ["--work-dir", str(scratch / "work"), f"spark://{master}"]
        planned.append(daemon("worker daemon", "worker.Worker", *offer, *place))
    return planned


def _environment(address: str, scratch: Path) -> dict[str, str]:
    spec = importlib.util.find_spec("pyspark")
    assert spec and spec.origin
    python = Path(sys.executable)
    return {
        "SPARK_HOME": str(Path(spec.origin).parent),
        # Every port is bound to this address, the web pages' too.
        "SPARK_LOCAL_IP": address,
        "SPARK_LOCAL_HOSTNAME": address,
        "SPARK_MASTER_WEBUI_PORT": "0",
        "SPARK_WORKER_WEBUI_PORT": "0",
        "SPARK_LOCAL_DIRS": str(scratch),
        "TMPDIR": str(scratch),
        "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false",
        # The driver names the executors' Python, so a bare name lets each node find its own.
        "PYSPARK_PYTHON": python.name,
        "PATH": f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }
