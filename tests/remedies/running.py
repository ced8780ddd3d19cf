"""Runs small jobs, each in a fork of one process that has imported the frameworks."""

import functools
import multiprocessing
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

JOBS = Path(__file__).with_name("jobs")
# Importing these takes a hundred times as long as a job does.
_IMPORTED = (
    "pytest torch torch._dynamo torch._inductor.compile_fx torch.distributed.fsdp"
    " torch.distributed.tensor lightning transformers.trainer sklearn.ensemble lightgbm xgboost"
    " keras"
)
# Only against a hang. In the full suite these jobs get the CPU that the live tests leave.
_LONGEST_S = 800
_AS_RANK = (JOBS / "as_rank.py").read_text()


def _forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED.split())
    return context


@functools.cache
def _keeper_of_jvm():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _in_forks(ranks):
    processes = [_forks().Process(target=exec, args=(_AS_RANK, rank)) for rank in ranks]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(_LONGEST_S)
            assert process.exitcode == 0, "the job failed"
    finally:
        for process in processes:
            process.kill()


@functools.cache
def run(source, ranks=1, on_spark=False):
    """What each rank left in its dictionary `result`. Spark's jobs share one JVM."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(source)
        given = [{"SCRIPT": script, "JOBS": JOBS, "RANK": n, "RANKS": ranks} for n in range(ranks)]
        if on_spark:
            _keeper_of_jvm().submit(exec, _AS_RANK, given[0]).result(_LONGEST_S)
        else:
            _in_forks(given)
        results = (Path(folder, f"{rank}.pickle").read_bytes() for rank in range(ranks))
        return [SimpleNamespace(**pickle.loads(result)) for result in results]
