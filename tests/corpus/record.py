"""Records cases again, with the installed mlprobe. Run it on a quiet machine.

Each job runs in private mount, host name and network namespaces, where the interpreter, its
packages and the job all lie under /srv. So a recording holds no name or path of this machine.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.corpus.case import CLOCK_FILE, HERE, matching

_LIMIT_S = 240
_JOBS = [
    HERE.parents[1] / f"{place}/jobs" for place in ("tests", "tests/cluster", "benchmarks/rounds")
]
_PYTHON = f"python{sysconfig.get_python_version()}"
_PACKAGES = f"/srv/venv/lib/{_PYTHON}/site-packages"
_ENVIRONMENT = {
    "PATH": "/srv/venv/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
    "HOME": "/srv/home",
    "TMPDIR": "/srv/tmp",
    "LANG": "C.UTF-8",
    "LD_LIBRARY_PATH": "/srv/python/lib",
    "OWN_CLOCK": f"/srv/out/{CLOCK_FILE}",
    # Ranks that each take every core would measure this machine rather than the case.
    "OMP_NUM_THREADS": "1",
    "SPARK_HOME": f"{_PACKAGES}/pyspark",
    "PYSPARK_PYTHON": "/srv/venv/bin/python",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_ENTER = f"""
set -e
mount --bind "$1" "$0/python"
mount --bind "$2" "$0/packages"
mount --bind "$3" "$0/home/.cache"
mount --rbind "$0" /srv
/srv/python/bin/{_PYTHON} -m venv --without-pip /srv/venv
mount --bind /srv/packages {_PACKAGES}
hostname host0
cd /srv/job
"""
_CUT_OFF = "ip link set lo up; mount --bind /srv/hosts /etc/hosts"


def _furnish(root):
    for name in ("python", "packages", "venv/bin", "home/.cache", "tmp", "out"):
        (root / name).mkdir(parents=True)
    for jobs in _JOBS:
        shutil.copytree(jobs, root / "job", ignore=lambda *_: ["__pycache__"], dirs_exist_ok=True)
    (root / "hosts").write_text("127.0.0.1 localhost host0\n")
    for program in Path(sysconfig.get_path("scripts")).iterdir():
        if program.is_symlink() or not program.is_file() or not os.access(program, os.X_OK):
            continue
        first, newline, rest = program.read_bytes().partition(b"\n")
        if first.startswith(b"#!") and b"python" in first:
            first = b"#!/srv/venv/bin/python"
        (copy := root / "venv/bin" / program.name).write_bytes(first + newline + rest)
        copy.chmod(0o755)


def _run_in(root, script, environment, *namespaces):
    cache = Path.home() / ".cache" / "mlprobe-corpus"
    cache.mkdir(parents=True, exist_ok=True)
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--mount", "--uts", *namespaces]
    places = [root, sys.base_prefix, sysconfig.get_path("purelib"), cache]
    return subprocess.run(
        ["timeout", str(_LIMIT_S), *unshare, "bash", "-c", _ENTER + script, *places],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _command(case):
    beside = f"python beside.py {case.beside}" if case.beside else ""
    verb = "run" if case.lab is None else f"lab {case.lab}"
    variables = shlex.join(f"{name}={value}" for name, value in case.env.items())
    return (
        f"exec env {variables} {beside} mlprobe {verb} --without report -o /srv/out -- {case.job}"
    )


def _trainer_clock(printed):
    """The bundled trainers print their own clock."""
    for line in printed.splitlines():
        if line.startswith('{"platform"'):
            result = json.loads(line)
            started_at = datetime.fromisoformat(result["started_at"]).timestamp()
            ended_at = started_at + result["train_s"]
            return {"started_at": started_at, "ended_at": ended_at, "steps": result["steps"]}
    return None


def record(case, folder):
    """Replace the folder with a recording of the case, or return what went wrong."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        _furnish(root)
        if case.prepare:
            done = _run_in(root, case.prepare, os.environ | _ENVIRONMENT)
            if done.returncode:
                return done.stdout
        done = _run_in(root, f"{_CUT_OFF}\n{_command(case)}", _ENVIRONMENT, "--net")
        recordings = list((root / "out").glob("*.mlprobe"))
        if done.returncode != case.status or not recordings:
            return f"It ended with status {done.returncode}.\n{done.stdout[-4000:]}"
        if clock := _trainer_clock(done.stdout):
            (root / "out" / CLOCK_FILE).write_text(json.dumps(clock) + "\n")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for path in (*recordings, *(root / "out").glob(CLOCK_FILE)):
            shutil.copyfile(path, folder / path.name)
    return None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.corpus.record", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"], help="names or wildcards; default: all")
    failed = False
    for case in matching(parser.parse_args().cases):
        if case.kept and case.folder.exists():
            print(f"{case.name}: kept as it is")
            continue
        start = time.monotonic()
        problem = record(case, case.folder)
        failed |= problem is not None
        print(f"{case.name}: {problem or f'recorded in {time.monotonic() - start:.0f} s'}")
    return failed


if __name__ == "__main__":
    sys.exit(main())
