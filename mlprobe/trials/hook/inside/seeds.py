"""Gives every run the same random draws, unless the job seeds itself. Each process has its own."""

from __future__ import annotations

import os
import random
import sys
import zlib

from .patching import after_import

# The number of forks that each ancestor had made, and last this process.
_forks = [0]
_STRAY_DRAWS = 1009


def plant() -> None:
    random.seed(_seed())
    after_import("numpy.random", lambda module: module.seed(_seed()))
    after_import("torch", lambda module: module.manual_seed(_seed()))
    after_import("tensorflow", lambda module: module.random.set_seed(_seed()))
    os.register_at_fork(before=_count_fork, after_in_child=lambda: _forks.append(0))


def stray() -> None:
    """Moves the generators on. Ranks that drew alike still do."""
    random.getrandbits(32 * _STRAY_DRAWS)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].rand(_STRAY_DRAWS)
    if torch := sys.modules.get("torch"):
        torch.rand(_STRAY_DRAWS, device="cpu")
        if torch.cuda.is_initialized():
            torch.rand(_STRAY_DRAWS, device="cuda")


def _count_fork() -> None:
    _forks[-1] += 1


def _seed() -> int:
    ranks = [os.environ.get(name) for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")]
    processes = sys.modules.get("multiprocessing.process")
    name = processes.current_process().name if processes else "MainProcess"
    return zlib.crc32(repr((ranks, name, _forks[:-1])).encode())
