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

from mlprobe.agents import relay
from mlprobe.errors import MlprobeError, say
from mlprobe.lab.launch import program
from mlprobe.lab.plan import INTERFACE, Plan, address, host_name

# When a node fails, its peers may wait for it for ever. They get this long to end, then a TERM.
_GRACE_S = 5.0
_KILL_AFTER_S = 15.0
_POLL_S = 0.05
# The bucket holds a millisecond of traffic, so that a pause earns no burst above the link's speed.
_BURST_S = 0.001
_SMALLEST_BURST_BYTES = 3200
_QUEUE_S = 0.1
_SMALLEST_QUEUE_BYTES = 1 << 20


def batch(tool: str, commands: list[str]) -> None:
    done = subprocess.run(
        [program(tool), "-batch", "-"], input="\n".join(commands), capture_output=True, text=True
    )
    if done.returncode:
        raise MlprobeError(f"the lab could not build its network: {done.stderr.strip()}")


def _share_host_names(nodes: int) -> None:
    lines = [f"{address(rank)} {host_name(rank)}" for rank in range(nodes)]
    with tempfile.NamedTemporaryFile("w") as hosts:  # the mount outlives the file's name
        hosts.write("\n".join(["127.0.0.1 localhost", "::1 localhost", *lines, ""]))
        hosts.flush()
        os.fchmod(hosts.fileno(), 0o644)
        subprocess.run([program("mount"), "--bind", hosts.name, "/etc/hosts"], check=True)


def _wire(pids: list[int], bits_per_s: int | None) -> None:
    """Join each node to the switch by a cable that is shaped in both directions.

    A queue can only be put where packets leave, so each cable has a joint in the middle. The node
    itself has no queue from which it could read its speed.
    """
    links = ["link add switch up type bridge"]
    queues = []
    for rank, pid in enumerate(pids):
        links += [
            f"link add joint{rank} up type bridge",
            f"link add near{rank} type veth peer name {INTERFACE} netns {pid}",
            f"link add uplink{rank} type veth peer name downlink{rank}",
            f"link set near{rank} master joint{rank} up",
            f"link set uplink{rank} master joint{rank} up",
            f"link set downlink{rank} master switch up",
        ]
        if bits_per_s:
            burst = max(int(bits_per_s / 8 * _BURST_S), _SMALLEST_BURST_BYTES)
            limit = min(max(int(bits_per_s / 8 * _QUEUE_S), _SMALLEST_QUEUE_BYTES), 1 << 30)
            shape = f"root tbf rate {bits_per_s}bit burst {burst} limit {limit}"
            queues += [f"qdisc add dev {end}link{rank} {shape}" for end in ("up", "down")]
    batch("ip", links)
    batch("tc", queues)


def _start_nodes(plan: Plan) -> list[int]:
    nodes = [
        subprocess.Popen(
            [
                *(program("unshare"), "--net", "--uts"),
                *(sys.executable, "-P", "-m", "mlprobe.lab.node", str(rank)),
            ],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        for rank in range(plan.nodes)
    ]
    own = Path("/proc/self/ns/net").readlink()
    for node in nodes:
        while Path(f"/proc/{node.pid}/ns/net").readlink() == own:
            time.sleep(0.005)
    _wire([node.pid for node in nodes], plan.bits_per_s)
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
                os._exit(1)  # whoever started the lab is gone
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
                    say(
                        f"{host_name(rank)} ended with {how}. The rest have {_GRACE_S:.0f} s to end."
                    )
    return first_failure


def main() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, relay.AWAITED)
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        plan = Plan.from_json(pipe.readline().decode())
    try:
        _share_host_names(plan.nodes)
        exit_code = _supervise(_start_nodes(plan))
    except (MlprobeError, OSError, subprocess.CalledProcessError) as error:
        say(str(error))
        sys.exit(1)
    os.write(int(sys.argv[1]), str(exit_code).encode())


if __name__ == "__main__":
    main()
