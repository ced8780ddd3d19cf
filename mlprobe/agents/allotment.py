"""The cores that the job was given, and the scheduler that gave them."""

import os

import psutil

# By a variable that each sets for all of its jobs. Slurm may itself run in a pod.
_SCHEDULERS = {"SLURM_JOB_ID": "slurm", "KUBERNETES_SERVICE_HOST": "kubernetes"}


def allotted_cpus(pid: int) -> list[int]:
    """Those that this process may run on. Empty if that is all, or if it has ended."""
    try:
        cpus = sorted(os.sched_getaffinity(pid))
    except OSError:
        return []
    return cpus if len(cpus) < (os.cpu_count() or 0) else []


def scheduler_of(pid: int) -> str:
    try:
        environment = psutil.Process(pid).environ()
    except psutil.Error:
        return ""
    return next((name for variable, name in _SCHEDULERS.items() if variable in environment), "")
