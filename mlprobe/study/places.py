"""Where a study's jobs run: in the lab, or on hosts that ssh can reach."""

import importlib
import json
import platform
import random
import re
import shlex
import subprocess
import sys
import tarfile
import time
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from mlprobe.errors import MlprobeError
from mlprobe.lab.launch import why_unavailable
from mlprobe.recording.schema import SUFFIX
from mlprobe.study import attendant
from mlprobe.study.cells import Cell
from mlprobe.units import duration, plural

_ATTEND = ["-P", "-m", attendant.__name__]
# A host uses the Python that runs the study if it has one at that path, and else its own.
_HOSTS_PYTHON = ["sh", "-c", '[ -x "$0" ] && exec "$0" "$@"; exec python3 "$@"', sys.executable]
_MASTER_PORTS = range(20000, 30000)  # below those that Linux hands out itself
# A job gets this long to start, and this many times what its steps should take.
_STARTUP_LIMIT_S, _SLOWEST = 300, 20
_ENDING_S = 20  # for a job that has been told to end, and for a host to answer
_POLL_S = 0.05
_PACKAGES = {"pyspark": "Spark", "tensorflow": "TensorFlow", "torch": "PyTorch", "numpy": "NumPy"}


class _Part(NamedTuple):
    command: list[str]
    order: dict[str, Any]


class Lab:
    """Each worker gets an emulated node."""

    @property
    def machine(self) -> str:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cores = plural(len(psutil.Process().cpu_affinity()), "core")
        return (
            f"The lab, on {cores} of {model[1] if model else platform.machine()}"
            f" with {psutil.virtual_memory().total / 2**30:.0f} GiB of memory"
        )

    @property
    def software(self) -> list[str]:
        found = [f"Python {platform.python_version()}"]
        for package, title in _PACKAGES.items():
            with suppress(metadata.PackageNotFoundError):
                found.append(f"{title} {metadata.version(package)}")
        return found

    def check(self) -> None:
        if problem := why_unavailable():
            raise MlprobeError(f"{problem}\nOr run the study on real machines, with --hosts.")

    def run(self, cell: Cell, folder: Path) -> None:
        """The job's output and recordings are left in `folder`."""
        arguments = cell.arguments()
        # MXNet may have to install itself, which it could not do inside.
        importlib.import_module(f"mlprobe.targets.{arguments[0]}.plan").prepare()
        order = {
            "arguments": arguments,
            "nodes": cell.workers,
            "bits_per_s": cell.bits_per_s,
            "folder": str(folder),
        }
        _attend([_Part([sys.executable, *_ATTEND], order)], cell, folder)


class Hosts:
    """A job takes the first hosts, one for each worker as far as they go."""

    def __init__(self, names: list[str], ssh: list[str]) -> None:
        for name in names:
            if name.startswith("-"):
                raise MlprobeError(f"{name!r} is not a host's name: ssh would read it as an option.")
        self._names, self._ssh = names, ssh
        self.machine = f"{plural(len(names), 'host')}: {', '.join(map(_address, names))}"
        self.software: list[str] = []

    def check(self) -> None:
        for name in self._names:
            try:
                done = subprocess.run(
                    self._python_on(name, ["-P", "-c", f"import {attendant.__name__}"]),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_ENDING_S,
                )
            except subprocess.TimeoutExpired:
                raise MlprobeError(f"{name} did not answer within {_ENDING_S} s.") from None
            except OSError as error:
                raise MlprobeError(f"cannot run {self._ssh[0]}: {error.strerror}.") from None
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise MlprobeError(
                    f"cannot run mlprobe on {name}: {said or f'status {done.returncode}'}\n"
                    "Each host must let you in without a prompt, and have mlprobe installed for"
                    f" {sys.executable} or for its own python3."
                )

    def run(self, cell: Cell, folder: Path) -> None:
        """The job's output and recordings are left in `folder`."""
        names = self._names[: cell.workers]
        world = {
            "WORLD_SIZE": str(len(names)),
            "MASTER_ADDR": _address(names[0]),
            "MASTER_PORT": str(random.choice(_MASTER_PORTS)),
        }
        parts = [
            _Part(
                self._python_on(name, _ATTEND),
                {"arguments": cell.arguments(), "environment": world | {"RANK": str(rank)}},
            )
            for rank, name in enumerate(names)
        ]
        outputs = _attend(parts, cell, folder)
        for name, output in zip(names, outputs, strict=True):
            _unpack(name, output)

    def _python_on(self, name: str, arguments: list[str]) -> list[str]:
        return [*self._ssh, name, shlex.join([*_HOSTS_PYTHON, *arguments])]


def _address(name: str) -> str:
    return name.rpartition("@")[2]


def _attend(parts: list[_Part], cell: Cell, folder: Path) -> list[Path]:
    """Run a job's attendants to their end, and return the files that hold their output."""
    log = folder / "errors.log"
    outputs = [folder / f"output{rank}.log" for rank in range(len(parts))]
    limit_s = _STARTUP_LIMIT_S + _SLOWEST * cell.steps * cell.step_s
    deadline = time.monotonic() + limit_s
    with ExitStack() as stack:
        errors = stack.enter_context(log.open("ab"))
        started = []
        for part, output in zip(parts, outputs, strict=True):
            process = subprocess.Popen(
                part.command,
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(output.open("wb")),
                stderr=errors,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is ours to pass on
            )
            stack.callback(_dismiss, process)
            started.append(process)
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(part.order).encode() + b"\n")
        while None in (codes := [process.poll() for process in started]) and not any(codes):
            if time.monotonic() > deadline:
                raise MlprobeError(f"it had not finished after {duration(limit_s)}.")
            time.sleep(_POLL_S)
    if failure := next(filter(None, codes), None):
        raise MlprobeError(_complaints(log) or f"it ended with status {failure}.")
    return outputs


def _dismiss(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=_ENDING_S)  # this closes its input
    except subprocess.TimeoutExpired:
        pass
    finally:
        process.kill()
        process.wait()


def _complaints(log: Path) -> str:
    """mlprobe's own messages, each once, or else the last that anything said."""
    text = log.read_text(errors="replace")
    messages = dict.fromkeys(re.findall(r"^mlprobe: (.*(?:\n {9}.*)*)", text, re.MULTILINE))
    return re.sub(r"\n {9}", "\n", "\n".join(messages)) or text.strip().rpartition("\n")[2]


def _unpack(host: str, output: Path) -> None:
    """Move the recordings out of a host's output, into files beside it."""
    with output.open("r+b") as file:
        if attendant.ARCHIVE_FOLLOWS not in iter(file.readline, b""):
            raise MlprobeError(f"{host} sent back no recording.")
        text_ends = file.tell() - len(attendant.ARCHIVE_FOLLOWS)
        try:
            with tarfile.open(fileobj=file, mode="r|") as archive:
                for number, member in enumerate(archive):
                    if content := archive.extractfile(member):
                        name = f"{output.stem.replace('output', 'rank')}-{number}{SUFFIX}"
                        output.with_name(name).write_bytes(content.read())
        except tarfile.TarError as error:
            raise MlprobeError(f"the recording from {host} arrived damaged: {error}.") from None
        file.truncate(text_ends)
