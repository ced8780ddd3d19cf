"""The public Python API, for notebooks and scripts. docs/export.md describes it."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.errors import MlprobeError, cause_of, printable, say

__all__ = ["MlprobeError", "Profile", "load", "profile"]

# As a shell would report a program that ended so.
_FAILED, _INTERRUPTED = 1, 130
_recording_pids: set[int] = set()


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    """One run, analysed."""

    summary: dict[str, Any]
    """What summary.json holds."""
    tables: dict[str, pd.DataFrame]
    """Every table by name. One that the input cannot fill is empty."""
    notes: list[str]
    """What to know about the inputs, such as recordings that were left out."""
    _analysis: Analysis | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"<Profile: {printable(self.summary['verdict']['headline'])}>"

    def _repr_html_(self) -> str | None:
        from mlprobe.views.html import notebook

        return notebook.render(self._analysis) if self._analysis else None


class _Awaited(Profile):
    """What `profile` hands to its block. It becomes a plain `Profile` once there is one."""

    def __init__(self) -> None:
        self.lacks("the profile is ready once the `with` block has ended")

    def lacks(self, why: str) -> None:
        vars(self)["_why"] = why

    def become(self, analysis: Analysis) -> None:
        object.__setattr__(self, "__dict__", vars(_profile_of(analysis)))
        object.__setattr__(self, "__class__", Profile)

    def __getattr__(self, name: str) -> NoReturn:
        if name in Profile.__annotations__:
            raise MlprobeError(f"{self._why}.")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"<Profile: {printable(self._why)}>"


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Profile:
    """Analyse whatever `mlprobe report` takes, and write nothing. Several paths are merged.

    Raises `MlprobeError` if the input cannot be read.
    """
    return _profile_of(analyze_paths([Path(one) for one in (path, *more)]))


@contextlib.contextmanager
def profile(output: str | os.PathLike[str] | None = None) -> Iterator[Profile]:
    """Record this process and its children during a `with` block, however that ends.

    The recording and its report are kept in the folder `output`, if one is given. If recording
    fails the block still runs, and reading the profile raises `MlprobeError`. Blocks do not nest.
    """
    if (pid := os.getpid()) in _recording_pids:
        raise MlprobeError("this process is already in a `with mlprobe.profile()` block.")
    run, recording, scratch, exit_code = _Awaited(), None, None, _FAILED
    folder = None if output is None else Path(output).absolute()  # the block may change folder
    _recording_pids.add(pid)
    try:
        with _sparing_the_block(run, "nothing was recorded"):
            if sys.platform != "linux":
                raise MlprobeError("recording needs Linux")
            from mlprobe.agents.inside import SelfRecording
            from mlprobe.agents.placement import place_for

            scratch = None if folder else Path(tempfile.mkdtemp(prefix="mlprobe-profile-"))
            recording = SelfRecording(place_for(folder) if folder else Path(str(scratch)))
        yield run
        exit_code = 0
    except KeyboardInterrupt:
        exit_code = _INTERRUPTED
        raise
    except SystemExit as ending:
        exit_code = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        raise
    finally:
        if os.getpid() == pid:  # a fork that leaves the block must not end its parent's recording
            _recording_pids.discard(pid)
            try:
                if recording:
                    with _sparing_the_block(run, "no profile was made"):
                        _conclude(run, recording.stop(exit_code), keep=bool(folder))
            finally:
                if scratch:
                    shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def _sparing_the_block(run: _Awaited, loss: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"{cause_of(error)}, so {loss}.")
        if isinstance(run, _Awaited):
            run.lacks(f"{cause_of(error)}, so {loss}")


def _conclude(run: _Awaited, recording: Path | None, keep: bool) -> None:
    from mlprobe.views import files

    if not recording:
        raise MlprobeError("the recording was lost")
    # Without a pool, which would fork the user's program.
    analysis = analyze_paths([recording], map)
    run.become(analysis)
    if keep:
        try:
            files.write_report(analysis, recording.parent)
        except MlprobeError as error:
            say(f"{error}. The profile itself is whole.")


def _profile_of(analysis: Analysis) -> Profile:
    summary = analysis.summary.as_dict()
    return Profile(summary, tables_of(analysis), analysis.notes, _analysis=analysis)
