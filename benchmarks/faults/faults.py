"""The faults. Each takes a seeded random source and a plan, and adds itself to the plan."""

import contextlib
import os
import shutil
import signal
import time
from signal import SIGCONT, SIGKILL, SIGSTOP, Signals

from tests.harm.conditions import after

CATCHABLE = sorted(signal.valid_signals() - {SIGKILL, SIGSTOP, Signals.SIGCHLD})
_HARMLESS = {Signals[f"SIG{name}"] for name in ("CONT", "URG", "WINCH", "TSTP", "TTIN", "TTOU")}
# Python ignores the last two, and turns the first into a traceback.
_FATAL = sorted({*CATCHABLE} - _HARMLESS - {Signals.SIGINT, Signals.SIGPIPE, Signals.SIGXFSZ})
FAULTS = {}


def fault(weight):
    def add(function):
        FAULTS[function.__name__] = (function, weight)
        return function

    return add


def _hit(plan, part, number, then_continue_s=None):
    def act(run):
        if victim := run.find(part):
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, number)
                run.struck = True
                if then_continue_s:
                    time.sleep(then_continue_s)
                    os.kill(victim, SIGCONT)

    plan.target = part
    plan.during.append(act)


def _send(plan, number, to_group, handled=True):
    def act(run):
        (os.killpg if to_group else os.kill)(run.pid, number)
        run.await_line() if handled else run.await_end()

    plan.during.append(act)
    if handled:
        plan.job, plan.handles = "python", [number]


def _own_folder(plan):
    """The job makes the run's folder, and keeps a file there."""
    plan.within = after("mkdir -p out && echo mine >out/mine")


def _keep_a_sampler(plan):
    plan.job, plan.sensor = "python", "python_stacks"
    plan.options += ["--budget", "50"]  # or py-spy soon gives way to the direct reader


@fault(8)
def agent_killed(random, plan):
    plan.maybe_jvm(random)
    _hit(plan, "agent", SIGKILL)


@fault(6)
def agent_stopped(random, plan):
    plan.maybe_jvm(random)
    _hit(plan, "agent", SIGSTOP, random.choice([None, 0.5]))
    plan.must_say = "stopped"


@fault(4)
def agent_signalled(random, plan):
    _hit(plan, "agent", random.choice(CATCHABLE))
    plan.loses_nothing = True


@fault(4)
def agent_killed_as_it_finishes(random, plan):
    _hit(plan, "agent", random.choice([SIGKILL, SIGSTOP]))
    plan.afterwards, plan.during = plan.during, []


@fault(6)
def sampler_killed(random, plan):
    _keep_a_sampler(plan)
    _hit(plan, "sampler", random.choice([SIGKILL, Signals.SIGTERM]))


@fault(4)
def sampler_stopped(random, plan):
    _keep_a_sampler(plan)
    _hit(plan, "sampler", SIGSTOP)


@fault(6)
def witness_killed_or_stopped(random, plan):
    _hit(plan, "witness", random.choice([SIGKILL, SIGSTOP]))
    plan.during.append(lambda run: time.sleep(0.3))
    _send(plan, random.choice([Signals.SIGTERM, Signals.SIGUSR1]), random.random() < 0.5)
    plan.loses_nothing = True


@fault(6)
def wrapper_killed(random, plan):
    plan.maybe_jvm(random)
    if random.random() < 0.3:
        _hit(plan, random.choice(["agent", "witness"]), SIGSTOP)
    _hit(plan, "wrapper", SIGKILL)
    plan.must_say, plan.status_is_lost = "killed", True


@fault(2)
def wrapper_stopped(random, plan):
    _hit(plan, "wrapper", SIGSTOP, random.uniform(0.1, 1))
    plan.loses_nothing = True


@fault(1.5)
def analysis_killed(random, plan):
    _hit(plan, "analysis", SIGKILL)
    plan.afterwards, plan.during = plan.during, []
    plan.report, plan.must_say = True, "For its report"


@fault(1.5)
def live_view_killed(random, plan):
    _hit(plan, "live view", SIGKILL)
    plan.options.append("--live")
    plan.must_say, plan.loses_nothing = "live view", True


@fault(10)
def signal_handled(random, plan):
    _send(plan, random.choice(CATCHABLE), random.random() < 0.5)
    plan.loses_nothing = True


@fault(6)
def signal_fatal(random, plan):
    _send(plan, random.choice(_FATAL), random.random() < 0.5, handled=False)
    plan.loses_nothing = True


@fault(3)
def group_stopped(random, plan):
    pause_s = random.uniform(0.1, 1)

    def act(run):
        os.killpg(run.pid, SIGSTOP)
        time.sleep(pause_s)
        os.killpg(run.pid, SIGCONT)

    plan.during.append(act)
    plan.loses_nothing = True


@fault(7)
def disk_full(random, plan):
    leaving = random.choice([0, 0, 4096, 30_000, 500_000])

    def act(run):
        with open(run.folder / "filler", "wb", buffering=0) as file:
            with contextlib.suppress(OSError):
                while file.write(bytes(1 << 20)):
                    pass
            file.truncate(max(file.tell() - leaving, 0))

    plan.small_disk = True
    (plan.during if random.random() < 0.7 else plan.before).append(act)


@fault(7)
def folder_removed_or_moved(random, plan):
    plan.maybe_jvm(random)
    how = random.choice(
        [
            shutil.rmtree,
            lambda out: out.rename(out.with_name("moved")),
            lambda out: (out / "mine").rename(out / "renamed"),
            lambda out: (shutil.rmtree(out), out.touch()),
        ]
    )
    _own_folder(plan)
    plan.during.append(lambda run: how(run.folder / "out"))
    plan.loses_nothing = True


@fault(5)
def permissions_lost(random, plan):
    pattern, mode = random.choice([("out", 0), ("out", 0o555), ("out", 0o333), ("out/*", 0)])
    _own_folder(plan)
    plan.during.append(lambda run: [path.chmod(mode) for path in run.folder.glob(pattern)])
    plan.loses_nothing = True


@fault(4)
def job_writes_our_names(random, plan):
    name = random.choice(["summary.json", "report.html"])
    plan.within = after(f"mkdir out && echo mine >out/{name}")
    plan.report, plan.must_say, plan.loses_nothing = True, f"mlprobe-{name}", True


@fault(4)
def job_looks_at_its_folder(random, plan):
    plan.output = random.choice([(), ("-o", "reports/run")])
    plan.within = after("ls -A >tmp/listing && mkdir reports && touch reports/mine")
    plan.loses_nothing = True


@fault(5)
def few_tasks(random, plan):
    plan.around = after(f"ulimit -u {random.choice([3, 4, 8, 16, 24, 25, 26, 30, 60, 200])}")


@fault(3)
def few_tasks_in_cgroup(random, plan):
    plan.cgroup_tasks = random.choice([6, 8, 16, 24, 25, 26, 30, 60, 200])


@fault(5)
def few_descriptors(random, plan):
    high = random.choice(["true", "exec 200</dev/null"])
    plan.around = after(f"{high} && ulimit -n {random.randint(5, 40)}")
    plan.job = "python"  # a shell keeps its own from 10 up


@fault(3)
def small_files(random, plan):
    plan.around = after(f"ulimit -f {random.choice([0, 1, 2, 4, 16, 64])}")


@fault(4)
def little_memory(random, plan):
    plan.around = after(f"ulimit -v {random.randint(28, 400) * 1000}")


@fault(2)
def child_outlives_the_job(random, plan):
    plan.within = after(f"(setsid sleep {random.randint(3, 5)} >/dev/null 2>&1 </dev/null &)")
    plan.loses_nothing = True
