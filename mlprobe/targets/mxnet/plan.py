"""The processes of an MXNet job: a scheduler, KVStore servers and workers."""

from pathlib import Path

from mlprobe.targets.assignment import Assignment
from mlprobe.targets.launch.cluster import Cluster
from mlprobe.targets.launch.program import Program, thread_limits
from mlprobe.targets.mxnet import environment
from mlprobe.targets.work import Work

# Larger arrays are spread over all servers. At MXNet's default of a million values, one server
# would hold nearly all of a model of this size.
SPREAD_ABOVE_VALUES = 65536


def prepare() -> None:
    environment.ensure()


def programs(work: Work, cluster: Cluster, scratch: Path) -> list[Program]:
    ranks = {"scheduler": [0], "server": cluster.server_ranks, "worker": cluster.worker_ranks}
    addresses = cluster.addresses(**ranks)
    root_host, root_port = addresses["scheduler"][0].split(":")
    shared = thread_limits(cluster.threads) | {
        "DMLC_PS_ROOT_URI": root_host,
        "DMLC_PS_ROOT_PORT": root_port,
        "DMLC_NUM_SERVER": str(len(ranks["server"])),
        "DMLC_NUM_WORKER": str(work.workers),
        "DMLC_NODE_HOST": cluster.address,
        "MXNET_KVSTORE_BIGARRAY_BOUND": str(SPREAD_ABOVE_VALUES),
    }
    return [
        Program(
            role if role == "scheduler" else f"{role} {index}",
            environment.command("worker" if role == "worker" else "server"),
            shared
            | {"DMLC_ROLE": role, "PORT": addresses[role][index].split(":")[1]}
            | Assignment(work, index, cluster.threads, addresses).as_environment(),
        )
        for role in ranks
        for index in cluster.local(ranks[role])
    ]
