"""Where a study's jobs run: in the lab, or on hosts that ssh can reach."""

import importlib
import json
import random
import re
import shlex
import subprocess
import sys
import tarfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from mlprobe.agents.hosts import connection
from mlprobe.errors import MlprobeError
from mlprobe.lab.launch import why_unavailable
from mlprobe.recording.masking.echoes import mask_echo
from mlprobe.recording.schema import SUFFIX
from mlprobe.study import job_runner
from mlprobe.study.cells import Cell
from mlprobe.study.machine import Machine
from mlprobe.units import duration

_MASTER_PORTS = range(20000, 30000)  # below those that Linux hands out itself
# A job gets this long to start, and this many times what its steps should take.
_STARTUP_LIMIT_S, _SLOWEST = 300, 20
_ENDING_S = 20  # for a job that has been told to end, and for a host to answer
_POLL_S = 0.05
_RESULT_STARTS = '{"platform":'


class _Part(NamedTuple):
    command: list[str]
    script: str = ""  # for its standard input


class Lab:
    """Each worker gets an emulated node."""

    def survey(self) -> Machine:
        if problem := why_unavailable():
            raise MlprobeError(f"{problem}\nOr run the study on real machines, with --hosts.")
        machine = Machine.here()
        return machine._replace(hardware=f"The lab, on {machine.hardware}")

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
        command = [sys.executable, "-P", "-m", job_runner.__name__, json.dumps(order)]
        _attend([_Part(command)], cell, folder)


class Hosts:
    """A job takes the first hosts, one for each worker as far as they go."""

    def __init__(self, hosts: connection.Hosts) -> None:
        self._hosts = hosts

    def survey(self) -> Machine:
        machines = {name: self._describe(name) for name in self._hosts.names}
        alike: dict[str, list[str]] = {}
        for name, machine in machines.items():
            alike.setdefault(machine.hardware, []).append(_address(name))
        hardware = "; ".join(f"{', '.join(names)}: {each}" for each, names in alike.items())
        return Machine(hardware, machines[self._hosts.names[0]].software)

    def run(self, cell: Cell, folder: Path) -> None:
        """The job's output and recordings are left in `folder`."""
        names = self._hosts.names[: cell.workers]
        world = {
            "WORLD_SIZE": str(len(names)),
            "MASTER_ADDR": _address(names[0]),
            "MASTER_PORT": str(random.choice(_MASTER_PORTS)),
        }
        orders = (
            {"arguments": cell.arguments(), "environment": world | {"RANK": str(rank)}}
            for rank in range(len(names))
        )
        parts = list(map(self._runner_on, names, map(json.dumps, orders)))
        try:
            for name, output in zip(names, _attend(parts, cell, folder), strict=True):
                _unpack(name, output)
        except MlprobeError as error:
            raise MlprobeError(self._masked(str(error))) from None
        finally:
            for log in folder.glob("*.log"):
                self._mask_log(log)

    def _masked(self, said: str) -> str:
        return mask_echo(said, self._hosts.ssh, self._hosts.names)

    def _mask_log(self, log: Path) -> None:
        """The trainer's result is kept as it is. The rest may be the words of `--ssh`."""
        text = log.read_bytes().partition(job_runner.ARCHIVE_FOLLOWS)[0].decode(errors="replace")
        lines = []
        for line in text.split("\n"):
            said, start, result = line.partition(_RESULT_STARTS)
            lines.append(self._masked(said) + start + result)
        log.write_text("\n".join(lines))

    def _describe(self, name: str) -> Machine:
        command, script = self._runner_on(name)
        try:
            done = subprocess.run(
                command, input=script, capture_output=True, errors="replace", timeout=_ENDING_S
            )
        except subprocess.TimeoutExpired:
            late = f"{name} did not answer within {_ENDING_S} s."
            raise MlprobeError(self._masked(late)) from None
        except OSError as error:
            raise MlprobeError(f"cannot run {command[0]}: {error.strerror}.") from None
        with suppress(ValueError, TypeError):
            return Machine(*json.loads(_last_line(done.stdout)))
        said = self._masked(f"{name}: {_last_line(done.stderr) or 'it gave no answer.'}")
        raise MlprobeError(
            f"cannot run mlprobe on {said}\n"
            "Each host must let you in without a prompt, and have this version of mlprobe."
        )

    def _runner_on(self, name: str, *order: str) -> _Part:
        script = connection.opening_line(module=shlex.join([job_runner.__name__, *order]))
        return _Part(self._hosts.command(name), script)


def _address(name: str) -> str:
    return name.rpartition("@")[2]


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _attend(parts: list[_Part], cell: Cell, folder: Path) -> list[Path]:
    """Run a job's runners to their end, and return the files that hold their output."""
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
                process.stdin.write(part.script.encode())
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
    return re.sub(r"\n {9}", "\n", "\n".join(messages)) or _last_line(text)


def _unpack(host: str, output: Path) -> None:
    """Move the recordings out of a host's output, into files beside it."""
    with output.open("r+b") as file:
        if job_runner.ARCHIVE_FOLLOWS not in iter(file.readline, b""):
            raise MlprobeError(f"{host} sent back no recording.")
        text_ends = file.tell() - len(job_runner.ARCHIVE_FOLLOWS)
        try:
            with tarfile.open(fileobj=file, mode="r|") as archive:
                for number, member in enumerate(archive):
                    if content := archive.extractfile(member):
                        name = f"{output.stem.replace('output', 'rank')}-{number}{SUFFIX}"
                        output.with_name(name).write_bytes(content.read())
        except tarfile.TarError as error:
            raise MlprobeError(f"the recording from {host} arrived damaged: {error}.") from None
        file.truncate(text_ends)
