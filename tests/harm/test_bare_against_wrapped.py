"""Each job runs bare and wrapped, under the same hard conditions, and must end the same way."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import mlprobe
from tests.harm import conditions
from tests.harm.conditions import JOBS, NOBODY, after, with_own_mounts
from tests.harness import (
    BRIEF_JVMS,
    MLPROBE,
    require,
    require_module,
    require_program,
    summary_in,
    wait_until,
)


def python(*arguments):
    return [sys.executable, str(JOBS / "work.py"), *map(str, arguments)]


def java(*arguments, temporary="tmp"):
    options = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:CICompilerCount=1"]
    options += [f"-Djava.io.tmpdir={temporary}"] if temporary else []
    return ["java", *options, "-cp", "classes", "Idle", *arguments]


def shell(script):
    return ["bash", "-c", f"{script}; exit 3"]


PIPELINE = shell("sleep 1; echo one two | tr ' ' '\\n'")  # three tasks at once
SPARK = [
    *after("exec 2>/dev/null"),  # its log has the time of day in it
    *(str(Path(sysconfig.get_path("scripts"), "spark-submit")), "--master", "local[1]"),
    *("--driver-java-options", BRIEF_JVMS["JAVA_TOOL_OPTIONS"]),
    *("--conf", "spark.ui.enabled=false", "--conf", "spark.driver.host=127.0.0.1"),
    str(JOBS / "count.py"),
]


# A condition takes the job's place, and returns a prefix for its command.
def limit(flags):
    return lambda place: after(f"ulimit {flags}")


def alone_with_tasks(most):
    return lambda place: [*place.as_user(conditions.fresh_user()), *after(f"ulimit -u {most}")]


def in_cgroup(most):
    return lambda place: (
        place.enter_context(conditions.pids_cgroup(most)) or require(False, "a pids cgroup")
    )


def small_temporary_folder(named_in=None):
    naming = f" && export {named_in}=-Djava.io.tmpdir=tmp" if named_in else ""
    return lambda place: with_own_mounts(f"mount -t tmpfs -o size=64k none tmp{naming}")


def as_nobody(place):
    return place.as_user(NOBODY)


def under_yama(place):
    return [*conditions.under_yama(), *place.as_user(NOBODY)]


def high_descriptor(place):
    return after("exec 200>/dev/null && ulimit -n 128")


def own_pids(place):
    rootless = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", *rootless, "--pid", "--fork", "--mount-proc"]


def private_tmp(place):
    """As systemd's PrivateTmp. The job keeps its working directory, and no longer has a name for
    the temporary folder that mlprobe sees."""
    hidden = Path(*place.folder.parts[:2])
    needed = [Path(path) for path in (sys.prefix, sys.base_prefix, JOBS)]
    kept = {path: hidden for path in [*needed, place.folder] if path.is_relative_to(hidden)}
    return [*conditions.covering(kept), *after("mount -t tmpfs none $TMPDIR")]


def stopped_for_a_while(place):
    """The job is stopped at the age at which JVMs are attached to, and later continued."""
    pause = "{ sleep 1; kill -STOP $$; sleep 2.5; kill -CONT $$; } 2>/dev/null"
    return after(f"( {pause} & )")


def foreign_pythonpath(place):
    for name in ("numpy", "psutil", "argparse", "json", "typing"):
        (place.folder.parent / "foreign").mkdir(exist_ok=True)
        (place.folder.parent / "foreign" / f"{name}.py").write_text("raise SystemExit('foreign')")
    return ["env", "PYTHONPATH=../foreign", "PYTHONWARNINGS=error"]


@dataclass
class Row:
    name: str
    job: list
    around: object = None  # mlprobe is under this condition too
    within: object = None  # only the job is
    says: str = ""  # a pattern that mlprobe's messages must fit
    verdict: bool | None = True  # None: it depends on the machine, so either will do
    options: str = ""


UNRECORDED = r"\Amlprobe: .*{}.* The job runs unrecorded.\n\Z"
GIVES_WAY = "gives its own back"
TABLE = [
    # Processes and threads
    Row("shell-3-tasks", PIPELINE, alone_with_tasks(3), None, UNRECORDED.format("-u"), False),
    Row("python-cgroup-4-tasks", python("threads", 3), in_cgroup(4), None, "pids.max", False),
    Row("python-49-of-100-tasks", python("forks", 48), alone_with_tasks(100)),
    Row("python-fills-60-tasks", python("threads", 58, 20), alone_with_tasks(60), says=GIVES_WAY),
    Row(
        *("python-fills-cgroup", python("threads", 58, 20), in_cgroup(60)),
        says=f"(?s)(?=.*{GIVES_WAY})(?=.*the live view ends)",
        options="--live",
    ),
    Row(
        *("shell-40-tasks-for-9-hosts", PIPELINE, alone_with_tasks(40)),
        says="the other hosts go unrecorded",
        options="--hosts a,b,c,d,e,f,g,h,i --ssh false",
    ),
    Row("jvm-40-tasks", java(), alone_with_tasks(40)),
    # Descriptors
    Row("shell-high-descriptor", shell("sleep 1; ls /proc/$$/fd"), high_descriptor),
    Row("python-8-descriptors", python("files"), limit("-n 8"), None, "Too many open", False),
    Row("python-24-descriptors", python("files"), limit("-n 24"), verdict=None),
    Row("jvm-12-descriptors", java(), within=limit("-n 12")),
    # File size and memory
    Row("shell-no-file-size", PIPELINE, limit("-f 0"), None, "File too large", False),
    Row("python-file-size", python("files"), limit("-f 50"), verdict=None),
    Row("jvm-file-size", java(), within=limit("-f 100")),
    Row("spark-file-size", SPARK, within=limit("-f 1000")),
    Row("shell-30-mb", PIPELINE, limit("-v 30000"), verdict=None),
    Row("python-150-mb", python("files"), limit("-v 150000"), verdict=None),
    # Temporary space
    Row("python-small-tmp", python("files"), small_temporary_folder()),
    Row("jvm-small-tmp", java(temporary=None), small_temporary_folder("JAVA_TOOL_OPTIONS")),
    Row("jvm-own-small-tmp", java(temporary=None), within=small_temporary_folder("_JAVA_OPTIONS")),
    Row("jvm-clears-tmp", java("clear")),
    Row("spark-private-tmp", SPARK, within=private_tmp),
    # Another user, and private namespaces
    Row("python-becomes-nobody", python("files"), within=as_nobody),
    Row("jvm-becomes-nobody", java(), within=as_nobody),
    Row("spark-becomes-nobody", SPARK, within=as_nobody),
    Row("shell-own-pids", PIPELINE, within=own_pids),
    Row("python-own-pids", python("files"), within=own_pids),
    Row("jvm-own-pids", java(), within=lambda place: private_tmp(place) + own_pids(place)),
    # Signals
    Row("python-warned", python("signals", "XCPU", "XFSZ", "URG", "PIPE", "ABRT", "RTMIN")),
    Row("python-stopped", python("compute"), within=stopped_for_a_while),
    Row("jvm-stopped", java(), within=stopped_for_a_while),
    # The job's own Python, and the run's folder
    Row("python-2-under-yama", python("then", conditions.python("2.7"), "-c", "1"), under_yama),
    Row("shell-foreign-pythonpath", shell("sleep 1; env | grep ^PYTHON"), foreign_pythonpath),
    Row("shell-removes-folder", shell("rm -rf out; sleep 1")),
    Row(
        "shell-locks-folder", shell("mkdir -p out; chmod 0 out"), as_nobody, says="recording is in"
    ),
]


# What mlprobe has a JVM write goes here, apart from that of other tests.
OWN_SCRATCH = "mount --bind scratch /var/tmp && mount --bind scratch /dev/shm"


class Place(contextlib.ExitStack):
    """Where one of the two runs takes place: its working directory, with a temporary folder."""

    def __init__(self, folder, has_jvm):
        super().__init__()
        self.folder, self.has_jvm = folder, has_jvm
        for path in (folder, folder / "tmp", folder / "scratch"):
            path.mkdir()
            path.chmod(0o777)

    def as_user(self, uid):
        require(os.geteuid() == 0, "root, to be another user")
        older = conditions.python("2.7")
        return conditions.as_user(
            uid, self.folder.parent, *filter(None, [older and Path(older).parents[1]])
        )

    def start(self, command):
        environment = os.environ | {"TMPDIR": str(self.folder / "tmp"), "HOME": str(self.folder)}
        environment |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
        environment["PATH"] = f"{sysconfig.get_path('scripts')}:/usr/bin:/bin:{os.environ['PATH']}"
        process = subprocess.Popen(
            [*with_own_mounts(OWN_SCRATCH) * self.has_jvm, *command],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.callback(process.kill)
        return process

    def command(self, row, *wrapper):
        around, within = (c(self) if c else [] for c in (row.around, row.within))
        return [*around, *wrapper, *after("exec 2>&1"), *within, *row.job]

    def assert_nothing_is_left(self):
        wait_until(lambda: not conditions.processes_in(self.folder))
        wait_until(lambda: not list((self.folder / "scratch").iterdir()))
        assert not [path for path in (self.folder / "tmp").iterdir() if _is_ours(path.name)]


def _is_ours(name):
    return "mlprobe" in name or re.match(r"\d{4}(_\d\d){5}", name)  # Flight Recorder's


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    require_program("javac")
    folder = tmp_path_factory.mktemp("classes")
    subprocess.run(
        ["javac", "-J-XX:TieredStopAtLevel=1", "-d", folder, JOBS / "Idle.java"], check=True
    )
    return folder


@pytest.fixture
def places(tmp_path, request):
    tmp_path.chmod(0o755)
    has_jvm = bool(re.search("jvm|spark", request.node.name))
    with Place(tmp_path / "bare", has_jvm) as bare, Place(tmp_path / "ours", has_jvm) as ours:
        for place in (bare, ours) if "jvm" in request.node.name else ():
            copy = shutil.copytree(request.getfixturevalue("classes"), place.folder / "classes")
            copy.chmod(0o755)
        yield bare, ours


def ending(process):
    output, messages = process.communicate(timeout=200)
    return (process.returncode, output), messages


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_a_job_ends_as_it_does_bare(row, places):
    require(None not in row.job, "Python 2.7")
    if row.job is SPARK:
        require_module("pyspark")
    bare, ours = places
    # What binds the job alone cannot touch the report, which is cheaper to make in this process.
    report = ["--without", "report"] * (not row.around and not row.says)
    wrapper = [*MLPROBE, "run", "-o", "out", *report, *row.options.split(), "--"]
    commands = bare.command(row), ours.command(row, *wrapper)
    with ThreadPoolExecutor() as pool:
        running = [place.start(command) for place, command in zip(places, commands, strict=True)]
        (expected, noise), (found, messages) = pool.map(ending, running)
    assert (expected[0], noise) == (3, ""), f"it fails even bare: {shlex.join(commands[0])}"
    assert found == expected, messages
    assert "Traceback" not in messages
    assert re.search(row.says, messages)
    ours.assert_nothing_is_left()

    written = list(ours.folder.glob("**/summary.json"))
    if report or written:
        summary = summary_in(written[0].parent) if written else mlprobe.load(ours.folder).summary
        verdict = summary["verdict"]
        assert row.verdict is not False
        assert verdict["bottleneck"] != "unknown" or verdict["reason"]
        assert summary["exit_code"] == 3 or "unrecorded from here" in messages
    else:
        assert not row.verdict, messages
        assert "mlprobe: " in messages


def test_a_stopped_jvm_that_is_attached_to_ends_as_it_does_bare(places):
    _, ours = places
    jvm = ours.start([*after("exec 2>&1"), *java()])
    assert jvm.stdout.readline() == "ready\n"
    jvm.send_signal(signal.SIGSTOP)
    attach = ["attach", "-o", "out", "--duration", "4", "--without", "report", str(jvm.pid)]
    (status, _), messages = ending(ours.start([*MLPROBE, *attach]))
    jvm.send_signal(signal.SIGCONT)
    assert (status, ending(jvm)[0]) == (0, (3, "done\n")), messages
    ours.assert_nothing_is_left()
    assert not list(Path("/tmp").glob(f".*_pid{jvm.pid}"))
