"""Starts one run of the user's job: in a sandbox, with the hook, and with a variant's changes."""

import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from mlprobe import interpreter
from mlprobe.analyzers.platforms.trial import Candidate, Way
from mlprobe.trials.sandbox.brief import MARK, Isolation
from mlprobe.trials.sandbox.launch import Sandbox, seen_inside
from mlprobe.trials.variant import Variant
from mlprobe.trials.window import Window

_HOOK = Path(__file__).resolve().with_name("hook")
# Without these, a job with its model in the cache would spend minutes on retries.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "WANDB_MODE": "offline"}
_MPI_INTERFACES = re.compile(r"OMPI_MCA_\w+_if_(in|ex)clude")


@dataclass(frozen=True)
class Job:
    command: list[str]
    isolation: Isolation
    cache: Path
    lab: list[str] = field(default_factory=list)  # the options of `mlprobe lab`, if it runs in one

    def start(
        self,
        variant: Variant,
        folder: Path,
        window: Window | None,
        limit_s: float,
        recorded: bool = False,
        reseeded: bool = False,
    ) -> Sandbox:
        """With no window, the hook logs every step until the job is stopped."""
        folder.mkdir(parents=True)
        inside = seen_inside(folder, "run", self.isolation)
        environment = self._environment()
        command = ["sh", "-c", variant.command] if variant.command else self.command
        changes = []
        for change in variant.changes:
            variables, settings = _variables(change, environment), _spark_settings(change)
            environment |= variables
            for key, value in settings.items():
                options = environment.get("SPARK_SUBMIT_OPTS", "")
                environment["SPARK_SUBMIT_OPTS"] = f"{options} -D{key}={value}"
                given = re.compile(rf"(--conf=)?{re.escape(key)}=.*")
                command = [
                    _with_value(word, value) if given.match(word) else word for word in command
                ]
            pieces = [piece._asdict() for piece in change.pieces]
            changes.append(
                {
                    "pieces": pieces,
                    "holds": change.holds,
                    "fits": change.fits,
                    "variables": variables,
                    "spark": settings,
                }
            )
        steps = (window or Window("", 0, 0))._asdict()
        plan = steps | {"changes": changes, "reseeded": reseeded}
        (folder / "plan.json").write_text(json.dumps(plan))

        command = ["env", f"{MARK}={inside}", *command]
        if self.lab or recorded:
            verb = ["lab", *self.lab] if self.lab else ["run"]
            without = "report" if recorded else "report,python_stacks,jvm_stacks,steps,inside"
            flags = ["-o", inside, "--without", without]
            command = [*interpreter.command(), "-m", "mlprobe", *verb, *flags, "--", *command]
        return Sandbox(command, environment, folder, self.cache, self.isolation, limit_s)

    def _environment(self) -> dict[str, str]:
        own = interpreter.original_environment()
        path = os.pathsep.join(filter(None, [str(_HOOK), own.get("PYTHONPATH")]))
        environment = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"} | own | {"PYTHONPATH": path}
        # What a compiler makes in one run is kept for the next, which would else start as slowly.
        environment["TORCHINDUCTOR_CACHE_DIR"] = seen_inside(self.cache, "cache", self.isolation)
        if self.isolation.files and self.isolation.network:
            return _OFFLINE | _on_loopback(environment)
        return environment


def _on_loopback(environment: dict[str, str]) -> dict[str, str]:
    """The interfaces that the job names do not exist in a trial."""
    named = environment.keys() & {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}
    # Unless it is told to, Open MPI will not use a loopback that has several addresses.
    named |= {"OMPI_MCA_oob_tcp_if_include"}
    kept = {name: value for name, value in environment.items() if not _MPI_INTERFACES.match(name)}
    return kept | dict.fromkeys(named, "lo")


def _with_value(setting: str, value: str) -> str:
    return f"{setting.rpartition('=')[0]}={value}"


def _variables(change: Candidate, environment: dict[str, str]) -> dict[str, str]:
    """Those that its lines for the shell export, as a shell reads them."""
    code = "\n".join(piece.code for piece in change.pieces if piece.way is Way.SHELL)
    if not code:
        return {}
    exported = subprocess.run(
        ["/bin/sh", "-c", f"{code}\nexec env -0"], env=environment, capture_output=True, check=True
    )
    entries = (entry.partition("=") for entry in os.fsdecode(exported.stdout).split("\0"))
    names = re.findall(r"(?<!\S)(\w+)=", code)
    return {name: value for name, _, value in entries if name in names}


def _spark_settings(change: Candidate) -> dict[str, str]:
    words = [
        w for piece in change.pieces if piece.way is Way.SPARK for w in shlex.split(piece.code)
    ]
    settings = (word.partition("=") for word in words if word != "--conf")
    return {key: value for key, _, value in settings}
