"""One seed: a job and a fault, run bare and wrapped, and what differed."""

import contextlib
import os
import re
import select
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import psutil

from benchmarks.faults.faults import FAULTS
from mlprobe.recording import ownership
from mlprobe.recording.chunks import ChunkFile
from tests.harm import conditions

_PATIENCE_S = 60
_UNNOTICED_S = 0.25  # a few ticks, at the end of a job
_SHARED = ("/tmp", "/var/tmp", "/dev/shm")
_PARTS = {
    "agent": "mlprobe.agents.agent",
    "analysis": "mlprobe.commands.closing",
    "live view": "mlprobe.commands.viewer",
    "sampler": "--nonblocking",
    "witness": "cat",
}


@dataclass
class Plan:
    job: str
    status: int
    report: bool  # most trials skip it: it costs more than all the rest
    pauses_s: tuple  # before the fault, and after it
    options: list = field(default_factory=list)
    output: tuple = ("-o", "out")
    around: list = field(default_factory=list)
    within: list = field(default_factory=list)
    handles: list = field(default_factory=list)
    small_disk: bool = False
    cgroup_tasks: int = 0
    before: list = field(default_factory=list)
    during: list = field(default_factory=list)
    afterwards: list = field(default_factory=list)
    # What is asked of mlprobe, beyond a whole recording or a message.
    target: str = ""
    loses_nothing: bool = False
    must_say: str = ""
    sensor: str = ""
    status_is_lost: bool = False

    def maybe_jvm(self, random):
        if random.random() < 0.15:  # late enough for Flight Recorder to have begun
            self.job, self.pauses_s = "jvm", (random.uniform(2.5, 3.7), 0)

    def command(self):
        waits = [sys.executable, "-S", conditions.JOBS / "waits.py", self.status, *self.handles]
        java = "java -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.io.tmpdir=tmp"
        script = f"echo ready; read line; echo one two | tr ' ' '\\n'; exit {self.status}"
        return {
            "python": waits,
            "shell": ["sh", "-c", script],
            "jvm": [*java.split(), "-cp", "../classes", "Idle"],
        }[self.job]


class Run:
    def __init__(self, plan, folder, wrapped):
        self.plan, self.folder, self.wrapped = plan, folder, wrapped
        self.struck, self._output = False, b""

    def go(self, stack):
        plan, folder = self.plan, self.folder
        folder.mkdir()
        stack.callback(shutil.rmtree, folder)
        if plan.small_disk:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", folder], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", folder])
        (folder / "tmp").mkdir()
        user = self._user = conditions.fresh_user()
        stack.callback(self._clear_shared_folders)
        (folder / "data.txt").write_text("the job's own")
        for path in (folder, folder / "tmp", folder / "data.txt"):
            os.chown(path, user, user)
        cgroup = plan.cgroup_tasks and stack.enter_context(
            conditions.pids_cgroup(plan.cgroup_tasks)
        )
        wrapper = [sys.executable, "-m", "mlprobe", "run", *plan.output, *plan.options]
        wrapper += ["--"] if plan.report else ["--without", "report", "--"]
        command = [*conditions.as_user(user), *conditions.after("ulimit -c 0"), *plan.around]
        command += [*wrapper * self.wrapped, *conditions.after("exec 2>&1"), *plan.within]
        for act in plan.before:
            act(self)
        self._process = subprocess.Popen(
            [*(cgroup or []), *map(str, [*command, *plan.command()])],
            cwd=folder,
            env={"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "TMPDIR": str(folder / "tmp")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        stack.callback(self._end_the_rest)
        self.pid = self._process.pid
        self.await_line()
        time.sleep(plan.pauses_s[0] * self.wrapped)
        for act in plan.during:
            act(self)
        time.sleep(plan.pauses_s[1] * self.wrapped)
        self._process.stdin.close()
        self._process.stdin = None
        for act in plan.afterwards:
            act(self)
        output, messages = self._process.communicate(timeout=2 * _PATIENCE_S)
        self.output, self.messages = (self._output + output).decode(), messages.decode()
        self.status = self._process.returncode

    def await_line(self):
        if select.select([self._process.stdout], [], [], _PATIENCE_S)[0]:
            self._output += os.read(self._process.stdout.fileno(), 4096)

    def await_end(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE_S)

    def find(self, part):
        """The pid of that part of mlprobe, as soon as there is one."""
        if not self.wrapped or part == "wrapper":
            return self.pid * self.wrapped
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline and self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self.pid).children(recursive=part == "sampler"):
                    if _PARTS[part] in child.cmdline():
                        return child.pid
            time.sleep(0.05)
        return None

    def left_behind(self):
        deadline = time.monotonic() + 20
        while (left := self._processes() + self._shared_files()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return [*map(str, left)]

    def run_folders(self):
        recordings = (path for path in self.folder.rglob("*.mlprobe") if path.stat().st_size)
        return {path.parent.relative_to(self.folder) for path in recordings}

    def files(self, runs):
        """Each path in the job's folder with its bytes, apart from the own files of these runs."""
        found = {}
        for path in self.folder.rglob("*"):
            name = path.relative_to(self.folder)
            if path.is_dir():
                if not any(run.is_relative_to(name) for run in runs):
                    found[str(name)] = None
            # The filler is the fault's, and takes whatever room the recording leaves.
            elif path.name != "filler" and not (name.parent in runs and _is_ours(path)):
                found[str(name)] = path.read_bytes()
        return found

    def _processes(self):
        return [
            process
            for process in psutil.process_iter(["uids", "status"])
            if process.info["uids"].real == self._user and process.info["status"] != "zombie"
        ]

    def _shared_files(self):
        found = []
        for path in (path for folder in _SHARED for path in Path(folder).iterdir()):
            with contextlib.suppress(FileNotFoundError):
                found += [path] * (path.lstat().st_uid == self._user)
        return found

    def _clear_shared_folders(self):
        for path in self._shared_files():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _end_the_rest(self):
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._process.wait()


def _is_ours(path):
    if path.name.endswith("summary.json"):
        return ownership.is_summary(path)
    if path.name.endswith("report.html"):
        return ownership.is_page(path)
    return path.suffix == ".mlprobe" and path.stat().st_size > 0


def _recorded(folder):
    """Whether some recording is whole, and the sensors that said they were not `ok`."""
    whole, short = False, set()
    for path in folder.rglob("*.mlprobe"):
        with contextlib.suppress(Exception):
            file = ChunkFile(path)
            chunks = list(file.chunks())
            whole |= file.closed and any("outcome" in chunk for chunk in chunks)
            cells = [cell for chunk in chunks for cell in chunk.get("sensors", [])]
            short |= {n for n, s in zip(cells[1::4], cells[2::4], strict=True) if s != "ok"}
    return whole, short


def _without_stacks_s(folder):
    """How much of a one-thread job has no stack, from its first stack to its end."""
    chunks = list(ChunkFile(next(folder.rglob("*.mlprobe"))).chunks())
    cells = [cell for chunk in chunks for cell in chunk.get("stack_samples", [])]
    ended_us = next(chunk["outcome"][0] for chunk in chunks if "outcome" in chunk)
    return (ended_us - min(cells[::4], default=0) - sum(cells[2::4])) / 1e6


def try_seed(seed, place):
    random = Random(seed)
    (name,) = random.choices(list(FAULTS), [weight for _, weight in FAULTS.values()])
    plan = Plan(
        job=random.choice(["python", "python", "shell"]),
        status=random.choice([0, 0, 1, 7]),
        report=random.random() < 0.08,
        pauses_s=(random.uniform(0, 1.5), random.uniform(0.15, 1.2)),
    )
    FAULTS[name][0](random, plan)
    bare, ours = Run(plan, place / f"{seed}-bare", False), Run(plan, place / f"{seed}-ours", True)
    with contextlib.ExitStack() as stack:
        try:
            bare.go(stack)
            ours.go(stack)
            problems = _problems(plan, bare, ours)
        except subprocess.TimeoutExpired:
            problems, ours.messages = {"changed": "it never ended"}, ""
    row = {"seed": seed, "fault": name, "job": plan.job, "struck": ours.struck or not plan.target}
    return row | {"problems": problems, "messages": ours.messages}


def _problems(plan, bare, ours):
    problems = {}
    if bare.output != ours.output or not (plan.status_is_lost or bare.status == ours.status):
        problems["changed"] = f"{(bare.status, bare.output)} became {(ours.status, ours.output)}"
    if left := ours.left_behind():
        problems["left"] = ", ".join(left)
    runs = ours.run_folders()
    if differing := bare.files(runs).items() ^ ours.files(runs).items():
        problems["files"] = ", ".join(sorted({name for name, _ in differing}))
    whole, short = _recorded(ours.folder)
    struck = ours.struck or not plan.target
    if not whole and not re.search(r"^mlprobe: ", ours.messages, re.MULTILINE):
        problems["silent"] = "the recording is not whole, and nothing was said"
    elif struck and plan.must_say not in ours.messages:
        problems["silent"] = f"it did not say {plan.must_say!r}"
    if struck and plan.sensor and plan.sensor not in short:
        # One that is struck while it starts costs nothing, as the direct reader keeps the record.
        lost_s = _without_stacks_s(ours.folder) if whole else 0
        if lost_s > _UNNOTICED_S:
            problems["silent"] = f"{plan.sensor} did not report its loss of {lost_s:.1f} s"
    if plan.loses_nothing and not whole:
        problems["lost"] = "the recording is not whole"
    if "Traceback" in ours.messages:
        problems["traceback"] = "on standard error"
    return problems
