"""Hard conditions to run a job under. Each is a prefix for a command, and changes nothing outside.

The table of `test_bare_against_wrapped.py` and `benchmarks/faults` share them.
"""

import contextlib
import itertools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

import mlprobe

JOBS = Path(__file__).with_name("jobs")
NOBODY = 65534
_PIDS_CGROUPS = [Path("/sys/fs/cgroup/pids"), Path("/sys/fs/cgroup")]
_AS_ROOT = ["--map-root-user"] if os.geteuid() else []
_serials = itertools.count()


def after(setup, *unshare):
    """Run a line of bash, perhaps in new namespaces, and then exec the command."""
    return [*unshare, "bash", "-c", f'{setup} && exec "$@"', "bash"]


def with_own_mounts(setup):
    return after(setup, "unshare", "--mount", *_AS_ROOT)


@contextlib.contextmanager
def own_network():
    """Elsewhere, another test's connection that closes unseen would count as the job's."""
    setup = after("PATH=$PATH:/usr/sbin ip link set lo up && echo", "unshare", "--net", *_AS_ROOT)
    with subprocess.Popen([*setup, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        user = ["--user", "--preserve-credentials"] if _AS_ROOT else []
        yield ["nsenter", f"--target={holder.pid}", "--net", *user]


def fresh_user():
    """One with no other process, so that `ulimit -u` counts only what we start."""
    return 1_000_000 + (os.getpid() % 2000) * 100_000 + next(_serials)


def as_user(uid, *folders):
    """Only for root. The user can reach these folders, our jobs and this Python.

    A folder above them that is closed to others, such as root's home, is covered with an open one
    in a private mount namespace.
    """
    needed = {sys.prefix, sys.base_prefix, Path(mlprobe.__file__).parents[1], JOBS, *folders}
    needed = sorted({Path(path).resolve() for path in needed})
    closed = {
        path: next((up for up in reversed(path.parents) if not up.stat().st_mode & 0o001), None)
        for path in needed
    }
    drop = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    return [*covering({path: up for path, up in closed.items() if up}), *drop]


def covering(kept):
    """Put an empty tmpfs over each value of `kept`, and bring its key back beneath it."""
    paths = [(fd, shlex.quote(str(path))) for fd, path in enumerate(kept, 20)]
    steps = [f"exec {fd}<{path}" for fd, path in paths]
    steps += (f"mount -t tmpfs none {shlex.quote(str(up))}" for up in sorted(set(kept.values())))
    for fd, path in paths:
        bind = f"mount --no-canonicalize --bind /proc/self/fd/{fd} {path}"
        steps.append(f"(umask 22; mkdir -p {path}) && {bind} && exec {fd}<&-")
    return with_own_mounts(" && ".join(["true", *steps]))


def under_yama():
    """As Ubuntu is set up, as far as mlprobe can tell. Most other kernels lack the module."""
    return with_own_mounts(
        "boot=$(</proc/sys/kernel/random/boot_id) && mount -t tmpfs none /proc/sys/kernel"
        " && (cd /proc/sys/kernel && mkdir yama random && echo 1 >yama/ptrace_scope"
        " && echo $boot >random/boot_id)"
    )


@contextlib.contextmanager
def pids_cgroup(most):
    """Yields None where this user may make none."""
    for parent in _PIDS_CGROUPS:
        folder = parent / f"mlprobe-test-{os.getpid()}-{next(_serials)}"
        if not ((parent / "cgroup.procs").exists() and os.access(parent, os.W_OK)):
            continue
        folder.mkdir()
        try:
            if (folder / "pids.max").exists():
                (folder / "pids.max").write_text(str(most))
                yield after(f"echo 0 >{folder}/cgroup.procs")
                return
        finally:
            with contextlib.suppress(OSError):
                folder.rmdir()
    yield None


def python(version):
    """That release of Python, if .ci/run installed it, or the PATH or pyenv has it."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [
        *(Path(__file__).parents[2] / ".pythons").glob(f"{version}/bin/python"),
        *sorted(pyenv.glob(f"versions/{version}.*/bin/python")),
        shutil.which(f"python{version}"),
    ]
    return next((str(path) for path in found if path and "shims" not in str(path)), None)


def processes_in(folder):
    """Everything that mlprobe starts inherits its working directory."""
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if Path(process.info["cwd"] or "/").is_relative_to(folder) and process.pid != os.getpid()
    ]
