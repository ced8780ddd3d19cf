"""Starts a lab from the outside.

Everything in a lab lives in one set of user, network, mount and pid namespaces. Their first process
ends when its pipe from us closes, and the kernel then ends the rest and frees the network. So
nothing is left behind, however we die.
"""

import contextlib
import os
import shutil
import signal
import subprocess

from mlprobe import interpreter
from mlprobe.agents.launch import relay
from mlprobe.agents.sensors.jvm import scratch
from mlprobe.errors import MlprobeError
from mlprobe.lab.plan import Plan

_UNSHARE = "--user --map-root-user --net --mount --pid --fork --mount-proc"
_PASSED_ON = relay.RELAYED - relay.STOPPING - {signal.SIGCONT, signal.SIGWINCH}


def program(name: str) -> str:
    # Debian keeps ip and tc in sbin, which is not on an ordinary user's PATH.
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    if not found:
        package = "iproute2" if name in ("ip", "tc") else "util-linux"
        raise MlprobeError(f"the lab needs `{name}`. Install the {package} package.")
    return found


def why_unavailable() -> str | None:
    """Try a tiny lab. Return what is wrong and how to fix it, if anything is."""
    trial = (
        '"$0" link add near type veth peer name far && "$0" link add switch type bridge'
        ' && "$1" qdisc add dev near root tbf rate 1mbit burst 4k limit 4k'
    )
    try:
        command = [
            program("unshare"),
            *_UNSHARE.split(),
            "sh",
            "-c",
            trial,
            *map(program, ("ip", "tc")),
        ]
    except MlprobeError as error:
        return str(error)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    return (
        f"the lab cannot make its namespaces and links here ({done.stderr.strip()}).\n"
        "On Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0."
        " In Docker: --privileged. The kernel needs veth, bridge and sch_tbf."
    )


def run_lab(plan: Plan, stdout: int | None = None) -> int:
    """Run the plan, and return the first failing node's exit code, negative for a signal.

    Call with `relay.AWAITED` blocked.
    """
    if problem := why_unavailable():
        raise MlprobeError(problem)
    outcome, report_outcome = os.pipe()
    switch = subprocess.Popen(
        [
            *(program("unshare"), *_UNSHARE.split()),
            *(*interpreter.command(), "-m", "mlprobe.lab.switch", str(report_outcome)),
        ],
        stdin=subprocess.PIPE,
        stdout=stdout,
        bufsize=0,
        pass_fds=[report_outcome],
        start_new_session=True,  # signals reach the nodes through us alone, and so only once
    )
    os.close(report_outcome)
    assert switch.stdin
    received = set()
    with switch.stdin, open(outcome) as result, contextlib.suppress(BrokenPipeError):
        switch.stdin.write(plan.to_json().encode() + b"\n")
        while switch.poll() is None:
            if (number := relay.next_signal().si_signo) in _PASSED_ON:
                received.add(number)
                with contextlib.suppress(BrokenPipeError):
                    switch.stdin.write(bytes([number]))
        relay.keep_pending(received)
        scratch.sweep()  # nothing outlives the lab, not even what would have done this
        if exit_code := result.read():
            return int(exit_code)
    raise MlprobeError("the lab failed before its nodes had finished.")
