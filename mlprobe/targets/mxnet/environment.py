"""MXNet's own virtual environment, made on first use and kept in the user's cache."""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

from mlprobe.errors import MlprobeError, say

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
BOOT = Path(__file__).with_name("boot.py")


def folder() -> Path:
    """New pins or another Python get a new folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    identity = REQUIREMENTS.read_bytes() + os.fsencode(os.path.realpath(sys.executable))
    return cache / "mlprobe" / f"mxnet-{hashlib.sha256(identity).hexdigest()[:12]}"


def command(role: str) -> list[str]:
    # -I: the user's PYTHONPATH belongs to another environment.
    return [str(folder() / "bin" / "python"), "-I", str(BOOT), f"mlprobe.targets.mxnet.{role}"]


def ensure() -> None:
    home = folder()
    ready = home / "ready"
    if ready.exists():
        return
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with home.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # nodes that share a home folder start together
            if not ready.exists():
                _build(home)
                ready.touch()
    except OSError as error:
        raise MlprobeError(
            f"cannot write MXNet's environment to {home}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None


def _build(home: Path) -> None:
    say(f"MXNet needs an environment of its own. Making it, once, in {home}.")
    _run(
        [sys.executable, "-m", "venv", "--clear", str(home)],
        "cannot make a virtual environment ({}). On Debian or Ubuntu, install python3-venv.",
    )
    install = ["install", "--no-deps", "--only-binary=:all:", "--retries=1", "-r"]
    _run(
        [str(home / "bin" / "python"), "-I", "-m", "pip", *install, str(REQUIREMENTS)],
        "cannot install MXNet ({}). It needs a package index, which lab nodes cannot reach: "
        "run `mlprobe train mxnet --steps 1` once where pip works.",
    )
    _run(
        command("server"),  # with no DMLC_ROLE, it only imports MXNet
        "MXNet is installed but does not load ({}). "
        "On Debian or Ubuntu, install libquadmath0 and libgomp1.",
    )


def _run(arguments: list[str], complaint: str) -> None:
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace").splitlines()
        causes = [line for line in output if line.strip() and not line.startswith("[notice]")]
        raise MlprobeError(complaint.format(causes[-1] if causes else f"status {done.returncode}"))
