"""The processes of a TensorFlow job: a coordinator, parameter servers and workers."""

from pathlib import Path

from mlprobe.targets.assignment import Assignment
from mlprobe.targets.launch.cluster import Cluster
from mlprobe.targets.launch.program import Program, python_program, require
from mlprobe.targets.work import Work


def prepare() -> None:
    require("tensorflow", extra="tensorflow")


def programs(work: Work, cluster: Cluster, scratch: Path) -> list[Program]:
    ranks = {"chief": [0], "ps": cluster.server_ranks, "worker": cluster.worker_ranks}
    addresses = cluster.addresses(**ranks)
    environment = {
        "CUDA_VISIBLE_DEVICES": "-1",
        "TF_NUM_INTRAOP_THREADS": str(cluster.threads),
        "TMPDIR": str(scratch),
        # gRPC would send the job's traffic to the user's HTTP proxy.
        "no_grpc_proxy": ",".join(node.address for node in cluster.nodes),
    }
    roles = {"chief": "coordinator", "ps": "server", "worker": "worker"}
    return [
        python_program(
            role if job == "chief" else f"{role} {index}",
            f"tensorflow.{role}",
            Assignment(work, index, cluster.threads, addresses),
            environment,
            service=job != "chief",
        )
        for job, role in roles.items()
        for index in cluster.local(ranks[job])
    ]
