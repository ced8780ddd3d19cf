"""What the launcher tells each trainer process, through one environment variable."""

import json
import os
from dataclasses import asdict, dataclass

from mlprobe.targets.work import Work

VARIABLE = "TRAINER_ASSIGNMENT"
# The descriptor on which a process sends the launcher its progress and result, as lines of JSON.
EVENTS_VARIABLE = "TRAINER_EVENTS_FD"


@dataclass(frozen=True)
class Assignment:
    work: Work
    index: int  # among the processes of its role
    threads: int
    addresses: dict[str, list[str]]  # role -> "host:port" of each process that listens

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Assignment":
        fields = json.loads(os.environ[VARIABLE])
        return cls(**{**fields, "work": Work(**fields["work"])})
