"""The remedies for any job that computes on large arrays: other methods, and the allocator."""

from mlprobe.analyzers.platforms.remedy import IN_SHELL, Job, Remedy, Values
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Activity, Effect

# A page fault takes a microsecond or two, so fewer than this cost about 1% at most.
_MANY_FAULTS_PER_S = 5000


def _if_it_faults(job: Job) -> Values | None:
    rates = job.values("process", "minor_faults_per_s")
    return {} if any(isinstance(r, float) and r > _MANY_FAULTS_PER_S for r in rates) else None


REMEDIES = [
    Remedy(
        "malloc_thresholds",
        "Have `malloc` keep the memory that is freed, for the next step. The job then stays at its"
        " peak of memory, or somewhat above it.",
        Effect.NONE,
        code=f"{IN_SHELL}\nexport MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_={1 << 36}",
        # These are glibc's settings, and no other allocator reads them.
        needs=lambda job: not job.runs("jemalloc tcmalloc mimalloc"),
        trial=Trial((Activity.COMPUTE,), values=_if_it_faults),
    ),
    Remedy(
        "normal_equations",
        "Solve the normal equations{at}: `np.linalg.solve(a.T @ a, a.T @ b)`, or in scikit-learn"
        " `Ridge(alpha=0, solver='cholesky')`.",
        Effect.CHANGES,
        "That squares the condition number. Unless the columns are nearly dependent, the result is"
        " the same but for rounding.",
    ),
    Remedy(
        "solve_without_inverse",
        "If the matrix{at} does not change, invert it once, before training. If it does, and the"
        " inverse is only multiplied by something, call `linalg.solve(a, b)` instead.",
        Effect.ROUNDING,
    ),
    Remedy(
        "sort_less",
        "Pick out the few that are kept{at} with `torch.topk` or `np.argpartition`, and sort only"
        " those.",
        Effect.ROUNDING,
        "Equal values may come in another order.",
    ),
    Remedy(
        "stack_arrays",
        "Join the list of arrays{at} with `np.stack` before you make a tensor of it. PyTorch reads"
        " such a list one number at a time.",
        Effect.NONE,
    ),
    Remedy(
        "convolve_by_fft",
        "Use `scipy.signal.fftconvolve`{at}. For a correlation, reverse the second array.",
        Effect.ROUNDING,
    ),
    Remedy(
        "multiply_floats",
        "Cast the matrices{at} to float64 before you multiply them. NumPy's fast kernels take no"
        " integers.",
        Effect.ROUNDING,
        "Whole numbers stay exact up to 2**53.",
    ),
]
