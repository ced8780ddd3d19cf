"""The public Python API, for notebooks and scripts. docs/export.md describes it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.errors import MlprobeError, printable

__all__ = ["MlprobeError", "Profile", "load"]


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    """One run, analysed."""

    summary: dict[str, Any]
    """What summary.json holds."""
    tables: dict[str, pd.DataFrame]
    """Every table by name. One that the input cannot fill is empty."""
    notes: list[str]
    """What to know about the inputs, such as recordings that were left out."""

    def __repr__(self) -> str:
        return f"<Profile: {printable(self.summary['verdict']['headline'])}>"


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Profile:
    """Analyse whatever `mlprobe report` takes, and write nothing. Several paths are merged.

    Raises `MlprobeError` if the input cannot be read.
    """
    analysis = analyze_paths([Path(one) for one in (path, *more)])
    return Profile(analysis.summary.as_dict(), tables_of(analysis), analysis.notes)
