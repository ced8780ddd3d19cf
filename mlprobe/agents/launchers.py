"""The few variables, set by launchers, that a recording keeps."""

import json
import os
import zlib
from collections.abc import Mapping

from mlprobe.recording.masking.labels import mask_job_id
from mlprobe.recording.ranks import (
    LOCAL_RANK_VARIABLES,
    RANK_VARIABLES,
    RESTARTS_VARIABLE,
    SIZE_VARIABLES,
)

_KEPT = (
    *(*RANK_VARIABLES, *SIZE_VARIABLES, RESTARTS_VARIABLE),
    *(*LOCAL_RANK_VARIABLES, "DMLC_ROLE", "OMP_NUM_THREADS", "MALLOC_MMAP_MAX_"),
)
_SCHEDULER_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_TORCHRUN_ID, _TORCHRUN_DEFAULT = "TORCHELASTIC_RUN_ID", "none"


def job_id(environment: Mapping[str, str]) -> str | None:
    """The id that all nodes of this job share, if its launcher gives one."""
    scheduled, namespace = _scheduled_id(environment), _pmix_id(environment)
    # mpirun starts a Slurm step for its other nodes only, so its ranks disagree on the step.
    by_mpirun = namespace and "OMPI_COMM_WORLD_RANK" in environment
    if not by_mpirun and _in_interactive_step(environment):
        scheduled = namespace = None  # they name the shell, which runs one job after another
    if not scheduled:
        rendezvous = environment.get(_TORCHRUN_ID)
        return namespace or (rendezvous if rendezvous != _TORCHRUN_DEFAULT else None) or None
    # A job that is requeued keeps its id, and is another run all the same.
    restarts = environment.get("SLURM_RESTART_COUNT", "0")
    step = namespace if by_mpirun else environment.get("SLURM_STEP_ID")
    return ".".join(filter(None, [scheduled, "" if restarts == "0" else f"r{restarts}", step]))


def _scheduled_id(environment: Mapping[str, str]) -> str | None:
    scheduled = next(filter(None, map(environment.get, _SCHEDULER_IDS)), None)
    # Unlike Slurm's and PBS's, the elements of an LSF array share one id.
    element = environment.get("LSB_JOBINDEX", "0")
    return f"{scheduled}_{element}" if scheduled and element != "0" else scheduled


def _pmix_id(environment: Mapping[str, str]) -> str | None:
    """Open MPI 4 makes its id of the host's name and mpirun's pid, which repeat in containers.

    It also draws a key for each job, and gives it to every rank.
    """
    namespace = environment.get("PMIX_NAMESPACE")
    key = environment.get("OMPI_MCA_orte_precondition_transports")
    return f"{namespace}_{zlib.crc32(os.fsencode(key))}" if namespace and key else namespace


def _in_interactive_step(environment: Mapping[str, str]) -> bool:
    """As in `srun --pty bash`. A step started from there inherits the port, but has more tasks."""
    return "SLURM_PTY_PORT" in environment and environment.get("SLURM_STEP_NUM_TASKS", "1") == "1"


def run_name(environment: Mapping[str, str]) -> str | None:
    """A name that all nodes arrive at. Unlike the id, it may be a later job's too."""
    meets_at = "-".join(environment.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT"))
    if _TORCHRUN_ID not in environment:
        return job_id(environment)
    # One batch script may start several torchruns at once, outside any step.
    if (name := job_id(environment)) and name == _scheduled_id(environment):
        return f"{name}-{meets_at}"
    if name and name == environment[_TORCHRUN_ID]:  # which the user chose, and may be a secret
        return mask_job_id(name).removeprefix("#")
    return name or meets_at


def is_rank_of(environment: Mapping[str, str], job: str | None) -> bool:
    """Whether a launcher gave this process a rank or a role, and not in some other job."""
    if not any(name in environment for name in (*RANK_VARIABLES, "DMLC_ROLE", "TF_CONFIG")):
        return False
    its_job = job_id(environment)
    return not (job and its_job) or its_job.partition(".")[0] == job.partition(".")[0]


def launcher_variables(environment: Mapping[str, str]) -> dict[str, str]:
    kept = {name: environment[name] for name in _KEPT if name in environment}
    try:
        task = json.loads(environment["TF_CONFIG"])["task"]
        kept |= {"TF_TASK_TYPE": str(task["type"]), "TF_TASK_INDEX": str(task["index"])}
    except (KeyError, TypeError, ValueError):
        pass
    return kept
