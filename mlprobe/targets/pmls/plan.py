"""The processes of a PMLS job: as in Bösen, each worker has a shard of the table beside it."""

from pathlib import Path

from mlprobe.targets.assignment import Assignment
from mlprobe.targets.launch.cluster import Cluster
from mlprobe.targets.launch.program import Program, python_program
from mlprobe.targets.work import Work


def prepare() -> None:
    """NumPy and ZeroMQ come with mlprobe, so there is nothing to check."""


def programs(work: Work, cluster: Cluster, scratch: Path) -> list[Program]:
    server_ranks = cluster.server_ranks if cluster.spare_nodes else cluster.worker_ranks
    addresses = cluster.addresses(server=server_ranks)
    return [
        python_program(
            f"{role} {index}",
            f"pmls.{role}",
            Assignment(work, index, cluster.threads, addresses),
            service=role == "server",
        )
        for role, ranks in (("server", server_ranks), ("worker", cluster.worker_ranks))
        for index in cluster.local(ranks)
    ]
