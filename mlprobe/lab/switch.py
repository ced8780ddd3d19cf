"""The lab's first process: it builds the network, starts the nodes and sees them out."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mlprobe import interpreter
from mlprobe.agents.launch import relay
from mlprobe.errors import MlprobeError, say
from mlprobe.lab.launch import program
from mlprobe.lab.network import wire
from mlprobe.lab.plan import Plan, address, host_name
from mlprobe.lab.quotas import cgroups_for

# When a node fails, its peers may wait for it for ever. They get this long to end, then a TERM.
_GRACE_S = 5.0
_KILL_AFTER_S = 15.0
_POLL_S = 0.05


def _share_host_names(nodes: int) -> None:
    lines = [f"{address(rank)} {host_name(rank)}" for rank in range(nodes)]
    with tempfile.NamedTemporaryFile("w") as hosts:  # the mount outlives the file's name
        hosts.write("\n".join(["127.0.0.1 localhost", "::1 localhost", *lines, ""]))
        hosts.flush()
        os.fchmod(hosts.fileno(), 0o644)
        subprocess.run([program("mount"), "--bind", hosts.name, "/etc/hosts"], check=True)


def _start_nodes(plan: Plan, cgroups: list[str]) -> list[int]:
    nodes = [
        subprocess.Popen(
            [
                *(program("unshare"), "--net", "--uts"),
                *(*interpreter.command(), "-m", "mlprobe.lab.node", str(rank), cgroup),
            ],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        for rank, cgroup in enumerate(cgroups)
    ]
    own = Path("/proc/self/ns/net").readlink()
    for node in nodes:
        while Path(f"/proc/{node.pid}/ns/net").readlink() == own:
            time.sleep(0.005)
    wire(plan, [node.pid for node in nodes])
    for node in nodes:
        assert node.stdin
        with node.stdin:
            node.stdin.write(plan.to_json().encode())
        node.returncode = 0  # reaped in `_supervise`, with every orphan of the namespace
    return [node.pid for node in nodes]


def _supervise(pids: list[int]) -> int:
    running = dict(zip(pids, range(len(pids)), strict=True))
    first_failure = 0
    due: list[tuple[float, int]] = []
    while running:
        numbers = [due.pop(0)[1]] if due and time.monotonic() > due[0][0] else []
        if select.select([0], [], [], _POLL_S)[0]:
            if not (passed_on := os.read(0, 64)):
                return 1  # whoever started the lab is gone
            numbers += passed_on
        for number in numbers:
            for pid in running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, number)
        while running and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            rank, exit_code = running.pop(ended[0], None), os.waitstatus_to_exitcode(ended[1])
            if rank is not None and exit_code and not first_failure:
                first_failure = exit_code
                now = time.monotonic()
                due = [(now + _GRACE_S, signal.SIGTERM), (now + _KILL_AFTER_S, signal.SIGKILL)]
                if running:
                    how = f"status {exit_code}" if exit_code > 0 else f"signal {-exit_code}"
                    say(f"{host_name(rank)} ended with {how}. The rest get {_GRACE_S:.0f} s.")
    return first_failure


def _end_the_rest() -> None:
    """The kernel would do this as we exit, but then nobody would be left to remove the cgroups."""
    if os.getpid() == 1:  # so -1 means the lab's own processes, and no others
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(-1, signal.SIGKILL)
            while True:
                os.wait()


def main() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, relay.AWAITED)
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        plan = Plan.from_json(pipe.readline().decode())
    try:
        _share_host_names(plan.nodes)
        with cgroups_for(plan) as cgroups:
            try:
                exit_code = _supervise(_start_nodes(plan, cgroups))
            finally:
                _end_the_rest()
    except (MlprobeError, OSError, subprocess.CalledProcessError) as error:
        say(str(error))
        sys.exit(1)
    with contextlib.suppress(BrokenPipeError):
        os.write(int(sys.argv[1]), str(exit_code).encode())
    os._exit(0)  # without waiting for the relay


if __name__ == "__main__":
    main()
