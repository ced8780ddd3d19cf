"""Yama, the kernel module that limits who may read a process's memory."""

import os
from pathlib import Path

_CAP_SYS_PTRACE = 19
_HOOK_FOLDER = Path(__file__).with_name("hook")


def ptrace_scope() -> int:
    """The scope as it applies to this process: 0 if nothing is restricted."""
    try:
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return 0
    status = Path("/proc/self/status").read_text()
    privileged = int(status.split("CapEff:")[1].split()[0], 16) >> _CAP_SYS_PTRACE & 1
    return 0 if privileged and scope < 3 else scope


def with_hook(environment: dict[str, str], agent_pid: int) -> dict[str, str]:
    """Make every Python process started with this environment let the agent's samplers read it."""
    path = [str(_HOOK_FOLDER), *filter(None, [environment.get("PYTHONPATH")])]
    return environment | {"PYTHONPATH": os.pathsep.join(path), "MLPROBE_AGENT_PID": str(agent_pid)}


def refusal_fix() -> str:
    scope = ptrace_scope()
    if scope == 1:
        return (
            "Under Yama's ptrace_scope=1, stacks need the start-up hook, which --no-hook, python"
            " -I, -E or -S, or a replaced PYTHONPATH turn off; or set kernel.yama.ptrace_scope=0."
        )
    if scope > 1:
        return f"kernel.yama.ptrace_scope is {scope}: ask an administrator for 1 or 0."
    return "Run mlprobe as the job's own user, or in a container add the SYS_PTRACE capability."
