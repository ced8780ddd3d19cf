"""A sandbox's first process: it shuts the doors, starts the job, and leaves no process behind."""

import contextlib
import json
import os
import select
import subprocess
import time
from pathlib import Path

import msgspec
import psutil

from mlprobe.agents.kernel import linux
from mlprobe.errors import MlprobeError, cause_of
from mlprobe.trials.sandbox import loopback, mounts
from mlprobe.trials.sandbox.brief import ENDING, MARK, STOP, Brief, Ending

_LOOK_S = 0.02
# For a lab to remove its cgroups, once its jobs are killed.
_TIDY_S = 5.0


def main() -> None:
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        brief = msgspec.convert(json.loads(pipe.readline()), Brief)
    with Path(brief.folder, ENDING + ".part").open("w") as file:
        folder = os.open(brief.folder, os.O_DIRECTORY)  # its path leads elsewhere from here on
        json.dump(msgspec.to_builtins(_run(brief)), file)
    os.rename(ENDING + ".part", ENDING, src_dir_fd=folder, dst_dir_fd=folder)


def _run(brief: Brief) -> Ending:
    hidden, command = [], brief.command
    is_offline = brief.isolation.files and brief.isolation.network
    if brief.user:
        user, group = brief.user
        command = ["unshare", f"--map-user={user}", f"--map-group={group}", "--", *command]
    try:
        if brief.isolation.files:
            hidden = mounts.move_into_copy(brief)
        if is_offline:
            loopback.bring_up(brief.addresses)
        # Without a pid namespace, this keeps the job's orphans where we can find them.
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        job = subprocess.Popen(command, env=brief.environment, stdin=subprocess.DEVNULL)
    except (MlprobeError, OSError) as error:
        return Ending(refusal=cause_of(error))
    try:
        began = time.monotonic()
        exit_code = _watch(job.pid, began + brief.limit_s)
        ran_s = time.monotonic() - began
        if exit_code is None and brief.isolation.keeps_cgroups:
            _kill_job()
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(_TIDY_S)
    finally:
        _kill_all()
    no_route, no_listener = loopback.failures() if is_offline else (False, False)
    return Ending(exit_code, ran_s, None, no_route, no_listener, hidden)


def _watch(pid: int, deadline: float) -> int | None:
    """Until the job ends, or whoever started us is done with it or gone."""
    was_stopped = False
    while time.monotonic() < deadline:
        if select.select([0], [], [], _LOOK_S)[0]:
            if os.read(0, 1) != STOP:
                return None
            was_stopped = True
        if was_stopped:
            _kill_job()
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                return None if was_stopped else os.waitstatus_to_exitcode(ended[1])
    return None


def _kill_job() -> None:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if MARK in process.environ():
                process.kill()


def _kill_all() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            os.wait()


if __name__ == "__main__":
    main()
