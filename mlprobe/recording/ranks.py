"""The variables by which launchers tell a process its rank, and how many ranks there are."""

from collections.abc import Mapping

# The innermost launcher comes first: torchrun runs under mpirun, and mpirun under Slurm.
MPI_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
# The agent makes TF_TASK_INDEX from TensorFlow's TF_CONFIG.
RANK_VARIABLES = ("RANK", *MPI_RANK_VARIABLES, "TF_TASK_INDEX", "DMLC_WORKER_ID")
SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
LOCAL_RANK_VARIABLES = (
    *("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK"),
    *("MPI_LOCALRANKID", "SLURM_LOCALID"),
)
# How often torchrun has started its ranks again.
RESTARTS_VARIABLE = "TORCHELASTIC_RESTART_COUNT"

_MOST_DIGITS = 9


def rank_of(variables: Mapping[str, str]) -> int | None:
    """The rank that the innermost launcher gave, or that the process inherited."""
    return _first_number(variables, RANK_VARIABLES)


def local_rank_of(variables: Mapping[str, str]) -> int | None:
    """The same, among the ranks of its node."""
    return _first_number(variables, LOCAL_RANK_VARIABLES)


def _first_number(variables: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    values = (variables.get(name, "") for name in names)
    return next((int(v) for v in values if v.isdecimal() and len(v) <= _MOST_DIGITS), None)
