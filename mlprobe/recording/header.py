"""The first chunk of a recording: the node and the command."""

import msgspec

from mlprobe import __version__
from mlprobe.recording.schema import TABLES


class Header(msgspec.Struct, kw_only=True):
    node: str
    started_at: float  # Unix time
    command: list[str]
    job_id: str | None = None
    rank: int | None = None  # if the launcher started this agent for one rank
    cores: int = 0
    memory_bytes: int = 0
    kernel: str = ""
    addresses: list[str] = []
    machine: str = ""  # the same for nodes that share a kernel, and so its cores
    # With `machine`, these inodes say which recordings share their pids, and their loopback.
    pid_namespace: int = 0
    net_namespace: int = 0
    allotted_cpus: list[int] = []  # that the job was started on. Empty if it was given all
    scheduler: str = ""  # slurm or kubernetes
    reached_as: str = ""  # its name in --hosts. Such an agent does not see the job end
    step_loop: str | None = None  # the FILE:LINE that --step chose
    version: str = __version__
    tables: dict[str, str] = msgspec.field(default_factory=lambda: dict(TABLES))

    @property
    def network(self) -> str:
        """The same for nodes that share a loopback, as the containers of a pod do."""
        return f"{self.machine} {self.net_namespace}" if self.net_namespace else self.node
