"""The few variables, set by launchers, that a recording keeps."""

import json
from collections.abc import Mapping

_KEPT = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
    "DMLC_ROLE",
    "DMLC_WORKER_ID",
    "OMP_NUM_THREADS",
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID")


def job_id(environment: Mapping[str, str]) -> str | None:
    """The id that all nodes of this job share, if its launcher gives one."""
    for name in _JOB_IDS:
        value = environment.get(name)
        if value and value != "none":  # torchrun's default
            step = environment.get("SLURM_STEP_ID")
            return f"{value}.{step}" if step else value
    return None


def launcher_variables(environment: Mapping[str, str]) -> dict[str, str]:
    kept = {name: environment[name] for name in _KEPT if name in environment}
    try:
        task = json.loads(environment["TF_CONFIG"])["task"]
        kept |= {"TF_TASK_TYPE": str(task["type"]), "TF_TASK_INDEX": str(task["index"])}
    except (KeyError, TypeError, ValueError):
        pass
    return kept
