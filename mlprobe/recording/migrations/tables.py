"""What can only be put right once whole tables have been read."""

import numpy as np
import pandas as pd

from mlprobe.recording.header import Header

_NO_STEPS = "The release that made this recording did not count steps."


def migrate_tables(header: Header, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    tables = dict(tables)
    if "loop_samples" not in header.tables:
        tables["sensors"] = _with_steps_off(tables["sensors"])
    if (walks := tables.pop("fork_memory", None)) is not None and len(walks):
        readings = tables["memory"][["t_us"]]
        tables["process_memory"] = _with_walks(tables["process_memory"], walks, readings)
    return tables


def _with_steps_off(sensors: pd.DataFrame) -> pd.DataFrame:
    off = pd.DataFrame([{"t_us": 0, "name": "steps", "state": "off", "reason": _NO_STEPS}])
    return pd.concat([sensors, off.astype(sensors.dtypes.to_dict())], ignore_index=True)


def _with_walks(rows: pd.DataFrame, walks: pd.DataFrame, readings: pd.DataFrame) -> pd.DataFrame:
    """`inherited_bytes` used to be an upper bound, with the true figure in `fork_memory` now and
    then. A fork that has both gets a row at each reading, with the lesser of the two."""
    parts = [rows[~rows.process.isin(walks.process)]]
    for process, own in rows[rows.process.isin(walks.process)].groupby("process"):
        walked = walks[walks.process == process]
        times_us = np.union1d(own.t_us, readings.t_us[readings.t_us > own.t_us.min()])
        held = own.iloc[np.searchsorted(own.t_us, times_us, side="right") - 1]
        found = np.interp(times_us, walked.t_us, walked.inherited_bytes).astype(np.int64)
        inherited = np.minimum(held.inherited_bytes.to_numpy(), found)
        parts.append(held.assign(t_us=times_us, inherited_bytes=inherited))
    return pd.concat(parts).sort_values("t_us", kind="stable", ignore_index=True)
