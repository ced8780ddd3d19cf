"""What a platform's plan hands to the launcher: the programs to run on this node."""

import importlib.util
import os
import sys
from dataclasses import dataclass

from mlprobe.errors import MlprobeError
from mlprobe.targets.assignment import Assignment

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    environment: dict[str, str]  # on top of the launcher's own
    # A service runs until the launcher ends it. If it exits sooner, the job has failed.
    service: bool = False


def thread_limits(threads: int) -> dict[str, str]:
    """Without these, every process starts a spinning BLAS thread for each core of the machine."""
    return dict.fromkeys(THREAD_VARIABLES, os.environ.get("OMP_NUM_THREADS") or str(threads))


def python_program(
    name: str,
    module: str,
    assignment: Assignment,
    environment: dict[str, str] | None = None,
    service: bool = False,
) -> Program:
    # -P: a torch.py or a tensorflow/ in the user's folder must not shadow the platform.
    command = [sys.executable, "-P", "-m", f"mlprobe.targets.{module}"]
    variables = thread_limits(assignment.threads) | assignment.as_environment()
    return Program(name, command, variables | (environment or {}), service)


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise MlprobeError(
            f"{module} is not installed. Run `pip install {module}` in mlprobe's environment, "
            f"or install mlprobe with its `{extra}` extra."
        )
