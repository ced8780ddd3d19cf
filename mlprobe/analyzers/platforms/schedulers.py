"""Asking Slurm or Kubernetes for more, in its own terms."""

from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.platforms.rules import Platform
from mlprobe.analyzers.vocabulary import Effect

# Since Slurm 22.05, srun does not take this from the job that it runs in.
_CPUS_PER_TASK = (
    "Ask Slurm for {count} cores for each task, with `--cpus-per-task={count}`. Give that to both"
    " `sbatch` and `srun`."
)
# A container gets cores of its own only if its request equals its limit.
_CPU_LIMIT = "Raise the container's `resources.limits.cpu` and `requests.cpu` to {count}."


def _more(scheduler: str, remedy_id: str, does: str) -> Remedy:
    return Remedy(remedy_id, does, Effect.NONE, only_with=scheduler, costs_money=True)


PLATFORM = Platform(
    packages="slurm kubernetes",
    remedies=[
        _more("slurm", "more_cores", _CPUS_PER_TASK),
        _more("slurm", "raise_cpu_limit", _CPUS_PER_TASK),
        _more("slurm", "raise_memory_limit", "Ask Slurm for more memory, with `--mem`."),
        _more("kubernetes", "more_cores", _CPU_LIMIT),
        _more("kubernetes", "raise_cpu_limit", _CPU_LIMIT),
        _more(
            "kubernetes", "raise_memory_limit", "Raise the container's `resources.limits.memory`."
        ),
    ],
)
