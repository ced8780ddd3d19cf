"""The variables by which launchers tell a process its rank, and how many ranks there are."""

from collections.abc import Mapping

# The innermost launcher comes first: torchrun runs under mpirun, and mpirun under Slurm.
MPI_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
# The agent makes TF_TASK_INDEX from TensorFlow's TF_CONFIG.
RANK_VARIABLES = ("RANK", *MPI_RANK_VARIABLES, "TF_TASK_INDEX", "DMLC_WORKER_ID")
SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
# How often torchrun has started its ranks again.
RESTARTS_VARIABLE = "TORCHELASTIC_RESTART_COUNT"

_MOST_DIGITS = 9


def rank_of(variables: Mapping[str, str]) -> int | None:
    """The rank that the innermost launcher gave, or that the process inherited."""
    values = (variables.get(name, "") for name in RANK_VARIABLES)
    return next((int(v) for v in values if v.isdecimal() and len(v) <= _MOST_DIGITS), None)
