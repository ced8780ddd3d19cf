"""Ray on the lab's nodes. Node 0 is the head and runs the script, and the others only join."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
HEAD, MEMORY_BYTES = os.environ["MASTER_ADDR"], 400_000_000


def wait_for(path):
    while not path.exists():
        time.sleep(0.3)


@contextlib.contextmanager
def joined(cpus):
    """With this many CPUs a node. Yields, for each node, the resources that place work on it."""
    places = [{f"node:10.77.0.{rank + 1}": 0.01} for rank in range(SIZE)]
    if SIZE == 1:
        ray.init(num_cpus=cpus, include_dashboard=False, object_store_memory=MEMORY_BYTES)
        yield places
        ray.shutdown()
        return
    started, done = (Path(tempfile.gettempdir(), name) for name in ("ray-started", "ray-done"))
    start = ["ray", "start", f"--num-cpus={cpus}", f"--object-store-memory={MEMORY_BYTES}"]
    start.append(f"--node-ip-address=10.77.0.{RANK + 1}")
    if RANK:
        wait_for(started)
        subprocess.run([*start, f"--address={HEAD}:6379"], check=True)
        wait_for(done)
        sys.exit()
    # The cluster's token goes in the home folder, which the nodes share.
    subprocess.run(["ray", "get-auth-token", "--generate"], stdout=subprocess.DEVNULL, check=True)
    subprocess.run([*start, "--head", "--include-dashboard=false"], check=True)
    started.touch()
    ray.init(f"{HEAD}:6379", _node_ip_address=HEAD)
    while len(ray.nodes()) < SIZE:
        time.sleep(0.2)
    yield places
    ray.shutdown()
    done.touch()
