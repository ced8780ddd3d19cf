"""The few variables, set by launchers, that a recording keeps."""

import json
from collections.abc import Mapping

_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_KEPT = (
    *_RANKS,
    "LOCAL_RANK",
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "DMLC_ROLE",
    "DMLC_WORKER_ID",
    "OMP_NUM_THREADS",
)
_SCHEDULER_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_TORCHRUN_ID, _TORCHRUN_DEFAULT = "TORCHELASTIC_RUN_ID", "none"


def job_id(environment: Mapping[str, str]) -> str | None:
    """The id that all nodes of this job share, if its launcher gives one."""
    scheduled = next(filter(None, map(environment.get, _SCHEDULER_IDS)), None)
    namespace = environment.get("PMIX_NAMESPACE")
    if not scheduled:
        rendezvous = environment.get(_TORCHRUN_ID)
        return namespace or (rendezvous if rendezvous != _TORCHRUN_DEFAULT else None) or None
    # A job that is requeued keeps its id, and is another run all the same.
    restarts = environment.get("SLURM_RESTART_COUNT", "0")
    # mpirun starts a Slurm step for its other nodes only, so its ranks disagree on the step.
    by_mpirun = namespace and "OMPI_COMM_WORLD_RANK" in environment
    step = namespace if by_mpirun else environment.get("SLURM_STEP_ID")
    return ".".join(filter(None, [scheduled, "" if restarts == "0" else f"r{restarts}", step]))


def run_name(environment: Mapping[str, str]) -> str | None:
    """A name that all nodes arrive at. Unlike the id, it may be a later job's too."""
    meets_at = "-".join(environment.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT"))
    return job_id(environment) or (meets_at if _TORCHRUN_ID in environment else None)


def is_rank_of(environment: Mapping[str, str], job: str | None) -> bool:
    """Whether a launcher gave this process a rank or a role, and not in some other job."""
    if not any(name in environment for name in (*_RANKS, "DMLC_ROLE", "TF_CONFIG")):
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
