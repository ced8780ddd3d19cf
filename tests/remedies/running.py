"""Runs small jobs, each in a fork of one process that has imported the frameworks."""

import functools
import multiprocessing
import pickle
import runpy
import tempfile
from pathlib import Path
from types import SimpleNamespace

JOBS = Path(__file__).with_name("jobs")
# Importing these takes a hundred times as long as a job does.
_IMPORTED = (
    "pytest torch torch._dynamo torch._inductor.compile_fx torch.distributed.fsdp"
    " torch.distributed.tensor lightning transformers.trainer sklearn.ensemble lightgbm xgboost"
    " keras"
)
_LONGEST_S = 120


@functools.cache
def run(source, ranks=1):
    """What each rank left in its dictionary `result`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED.split())
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(source)
        processes = [
            context.Process(
                target=runpy.run_path,
                args=(str(JOBS / "as_rank.py"), {"SCRIPT": script, "RANK": rank, "RANKS": ranks}),
            )
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join(_LONGEST_S)
                assert process.exitcode == 0, source
        finally:
            for process in processes:
                process.kill()
        results = (Path(folder, f"{rank}.pickle").read_bytes() for rank in range(ranks))
        return [SimpleNamespace(**pickle.loads(result)) for result in results]
