"""Runs one rank of a job, in the job's folder, and keeps its `result`."""

import multiprocessing
import os
import pickle
import runpy
import sys

script, jobs, rank, ranks = (globals()[name] for name in ("SCRIPT", "JOBS", "RANK", "RANKS"))
os.chdir(script.parent)
sys.path.insert(0, str(jobs))
multiprocessing.set_start_method("fork", force=True)
os.environ["HF_HUB_OFFLINE"] = "1"
if ranks > 1:
    import torch.distributed as dist

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", TORCHELASTIC_RUN_ID="job")
    dist.init_process_group("gloo", f"file://{script.parent}/store", rank=rank, world_size=ranks)
result = runpy.run_path(str(script), {"SUBMIT_ARGUMENTS": []}, run_name="__main__")["result"]
script.with_name(f"{rank}.pickle").write_bytes(pickle.dumps(result))
if ranks > 1:
    dist.barrier()
os.chdir(jobs)  # the job's folder is about to be removed
