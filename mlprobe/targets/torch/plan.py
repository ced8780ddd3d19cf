"""The processes of a DDP job: workers only."""

import os
from pathlib import Path

import psutil

from mlprobe.errors import MlprobeError
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.launch.cluster import LOOPBACK, Cluster
from mlprobe.targets.launch.program import Program, python_program, require
from mlprobe.targets.work import Work


def prepare() -> None:
    require("torch", extra="torch")


def programs(work: Work, cluster: Cluster, scratch: Path) -> list[Program]:
    if cluster.spare_nodes:
        raise MlprobeError(
            f"torch has no servers, so {len(cluster.nodes)} nodes need at least as many --workers."
        )
    addresses = cluster.addresses(store=[0])
    return [
        python_program(
            f"worker {index}",
            "torch.worker",
            Assignment(work, index, cluster.threads, addresses),
            _gloo_interface(cluster.address),
        )
        for index in cluster.local(cluster.worker_ranks)
    ]


def _gloo_interface(address: str) -> dict[str, str]:
    """Left alone, gloo listens on whatever the host name resolves to, even for a local job."""
    if os.environ.get("GLOO_SOCKET_IFNAME") and address != LOOPBACK:
        return {}
    for name, assigned in psutil.net_if_addrs().items():
        if any(each.address == address for each in assigned):
            return {"GLOO_SOCKET_IFNAME": name}
    return {}
