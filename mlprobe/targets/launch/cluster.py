"""The nodes of a job, and which of them runs what."""

import os
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Node:
    address: str
    ports: list[int]  # free when the job began
    cores: int
    machine: str  # equal for nodes that share a kernel, and so its cores

    @classmethod
    def here(cls, address: str, workers: int) -> "Node":
        """This node, with a port for each worker, for as many servers, and for a coordinator."""
        with ExitStack() as stack:
            sockets = [
                stack.enter_context(socket.create_server((address, 0)))
                for _ in range(2 * workers + 1)
            ]
            ports = [each.getsockname()[1] for each in sockets]
        try:
            machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            cores = len(os.sched_getaffinity(0))
        except OSError:
            machine, cores = socket.gethostname(), os.cpu_count() or 1
        return cls(address, ports, cores, machine)


@dataclass(frozen=True)
class Cluster:
    """Nodes beyond the number of workers come first, and are kept for servers and coordinators."""

    nodes: list[Node]
    rank: int
    workers: int

    @property
    def address(self) -> str:
        return self.nodes[self.rank].address

    @property
    def spare_nodes(self) -> int:
        return max(0, len(self.nodes) - self.workers)

    @property
    def worker_ranks(self) -> list[int]:
        """The node of each worker."""
        used = len(self.nodes) - self.spare_nodes
        return [self.spare_nodes + worker * used // self.workers for worker in range(self.workers)]

    @property
    def server_ranks(self) -> list[int]:
        """The node of each parameter server."""
        return list(range(self.spare_nodes or len(self.nodes)))

    @property
    def threads(self) -> int:
        """For each process here: the machine's cores, divided among the workers on it."""
        here = self.nodes[self.rank]
        sharing = sum(self.nodes[rank].machine == here.machine for rank in self.worker_ranks)
        return max(1, here.cores // max(1, sharing))

    def local(self, ranks: list[int]) -> list[int]:
        """The indices of those processes that run on this node."""
        return [index for index, rank in enumerate(ranks) if rank == self.rank]

    def addresses(self, **ranks_by_role: list[int]) -> dict[str, list[str]]:
        """Give each process a "host:port" on its node. Every node works out the same."""
        free = [iter(node.ports) for node in self.nodes]
        return {
            role: [f"{self.nodes[rank].address}:{next(free[rank])}" for rank in ranks]
            for role, ranks in ranks_by_role.items()
        }
