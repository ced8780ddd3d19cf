"""study.json: all that a study has measured. A study resumes from it, and is drawn from it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.summary_migrations import study_figures_from
from mlprobe.errors import MlprobeError
from mlprobe.study.cells import PLATFORMS, TASKS, Cell
from mlprobe.views.files import write_whole

FORMAT = 1
FILE_NAME = "study.json"
# Other work disturbs a run if it takes this much of a machine, and leaves this little idle. The
# recorders and the lab's shaping can take as much, but only from a job that waits for its link.
_DISTURBING_SHARE, _SPARE_SHARE = 0.3, 0.15


class Figures(msgspec.Struct, kw_only=True):
    """One run, for as long as its trainer's clock ran."""

    samples_per_s: Annotated[float, msgspec.Meta(gt=0)]
    accuracy: float
    to_accuracy_s: float | None
    startup_s: float
    cores: float  # in use by the job, on all nodes together
    other_share: float  # of the busiest machine's cores, in use by anything else
    idle_share: float  # of the same machine's
    shared_cores: int | None  # how many there are, if the nodes are all one machine
    wire_bytes_per_s: float
    cpu_activities: dict[str, float]  # shares of the workers' time on a CPU
    summary: Summary

    @property
    def bytes_per_sample(self) -> float:
        return self.wire_bytes_per_s / self.samples_per_s

    @property
    def cpu_s_per_sample(self) -> float:
        return self.cores / self.samples_per_s

    @property
    def disturbed(self) -> bool:
        return self.other_share > _DISTURBING_SHARE and self.idle_share < _SPARE_SHARE


class Run(msgspec.Struct, kw_only=True):
    """A run with neither figures nor an error is still to be made."""

    cell: Cell
    repeat: int
    command: str = ""
    figures: Figures | None = None
    error: str | None = None

    @property
    def name(self) -> str:
        return self.cell.name_of(self.repeat)

    @property
    def sound(self) -> bool:
        return self.figures is not None and not self.figures.disturbed


class Journal(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    commands: list[str] = []
    machine: str = ""
    software: list[str] = []
    runs: list[Run] = []


def load(folder: Path) -> Journal:
    path = folder / FILE_NAME
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if msgspec.convert(fields.get("format"), int) > FORMAT:
            raise MlprobeError(f"{path} was written by a newer mlprobe. Upgrade to go on with it.")
        if "runs" not in fields:  # saving would replace another program's file
            raise msgspec.ValidationError("it lists no runs")
        for written in msgspec.convert(fields["runs"], list):
            if isinstance(written, dict) and isinstance(written.get("figures"), dict):
                written["figures"] = study_figures_from(written["figures"])
        journal = msgspec.convert(fields, Journal)
        for run in journal.runs:
            if run.cell.platform not in PLATFORMS or run.cell.task not in TASKS:
                raise msgspec.ValidationError(f"nothing is known of {run.name}")
    except FileNotFoundError:
        return Journal()
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise MlprobeError(
            f"{path} is damaged, or is not a study's ({error}). Give another folder with -o."
        ) from None
    return journal


def save(journal: Journal, folder: Path) -> None:
    write_whole(folder / FILE_NAME, msgspec.json.format(msgspec.json.encode(journal), indent=1))
