"""Makes the runs that a study's folder still lacks, and saves each as it ends."""

import fcntl
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlprobe.errors import MlprobeError, say
from mlprobe.study import journal as journals
from mlprobe.study.cells import Cell
from mlprobe.study.journal import Journal, Run
from mlprobe.study.machine import Machine
from mlprobe.study.measure import measure, without_paths
from mlprobe.study.places import Hosts, Lab

RECORDINGS = "recordings"


@contextmanager
def opened(folder: Path) -> Iterator[Journal]:
    """Two studies in one folder would spoil each other's timings, and then each other's files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise MlprobeError(f"cannot use {folder} as a folder: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MlprobeError(f"another study is running in {folder}.") from None
        except OSError:
            pass  # NFS locks only files that are open for writing
        yield journals.load(folder)
    finally:
        os.close(lock)


def schedule(
    journal: Journal, repeats: dict[Cell, int], place: Lab | Hosts, command: str
) -> list[Run]:
    """Enter the wanted runs in the journal, and return those that have no sound figures yet.

    Every cell gets its first run before any gets its second, so that a machine that drifts widens
    the spread instead of favouring a platform. Failed and disturbed runs are made again, last.
    """
    made = {run.name: run for run in journal.runs if run.figures or run.error}
    wanted = [
        made.get(cell.name_of(repeat)) or Run(cell=cell, repeat=repeat)
        for repeat in range(1, max(repeats.values()) + 1)
        for cell, count in repeats.items()
        if repeat <= count
    ]
    due = sorted((run for run in wanted if not run.sound), key=lambda run: run.name in made)
    if due:
        was, now = Machine(journal.machine, journal.software), place.survey()
        if now.differs_from(was) and any(run.figures for run in journal.runs):
            raise MlprobeError(
                "this folder's runs were made elsewhere, so new ones could not be compared with"
                f" them. Give another folder with -o.\nThen: {was}\nNow: {now}"
            )
        journal.machine, journal.software = now
        journal.commands = list(dict.fromkeys([*journal.commands, command]))
    journal.runs = list((made | {run.name: run for run in wanted}).values())
    return due


def make(run: Run, journal: Journal, place: Lab | Hosts, folder: Path) -> None:
    recordings = folder / RECORDINGS / run.name
    run.command = shlex.join(["mlprobe", "train", *run.cell.arguments()])
    run.figures = run.error = None  # those of an earlier try, whose recordings go now
    journals.save(journal, folder)
    try:
        shutil.rmtree(recordings, ignore_errors=True)
        recordings.mkdir(parents=True)
        place.run(run.cell, recordings)
        run.figures = measure(recordings)
    except MlprobeError as error:
        run.error = without_paths(str(error))
    except OSError as error:
        raise MlprobeError(f"cannot keep a run in {recordings}: {error.strerror}.") from None
    journals.save(journal, folder)


def with_recordings(journal: Journal, folder: Path) -> list[Run]:
    """The runs that can be measured again. A study that was passed on may have no recordings."""
    return [
        run for run in journal.runs if run.figures and (folder / RECORDINGS / run.name).exists()
    ]


def measure_again(run: Run, journal: Journal, folder: Path) -> None:
    """If that fails, the run keeps the figures that it has."""
    try:
        run.figures = measure(folder / RECORDINGS / run.name)
    except (MlprobeError, OSError) as error:
        say(f"{run.name} keeps its figures, as it cannot be analysed again: {error}")
    journals.save(journal, folder)
