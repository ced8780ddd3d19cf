"""Work that a Spark job does many times, where once would do."""

from collections.abc import Iterator

import pandas as pd

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import NOTICEABLE, Finding
from mlprobe.analyzers.merge.spark_names import stage_calls
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.platforms.spark import FITS_MANY_COLUMNS
from mlprobe.analyzers.reduce.tasks import STAGE, whole_tasks
from mlprobe.units import percent, size

# A cache costs about one more pass to fill, so it pays from the third.
_FEWEST_SCANS = 3
# Two scans of the same files read the same bytes, but for retries and read-ahead.
_SAME_BYTES = 0.001
# Two fits in a row may be of the features and of the label.
_FEWEST_FITS = 3


def _in_tasks(cost: Cost) -> bool:
    return cost.via is Via.OWN


def _reads(cost: Cost) -> bool:
    return cost.has(Tag.SCANS)


def _scans(tasks: pd.DataFrame) -> pd.DataFrame:
    """The stages that read files. Those with the same `data` read the same."""
    tasks = tasks[(tasks.input >= 0) & (tasks.attempt == 0)]
    scans = tasks.assign(busy_s=tasks.end_s - tasks.start_s).groupby(STAGE)
    stages = scans.agg(
        input=("input", "first"),
        name=("input_name", "first"),
        read_bytes=("input_bytes", "sum"),
        busy_s=("busy_s", "sum"),
        scan_s=("scan_s", "first"),
        start_s=("start_s", "min"),
    ).reset_index()
    stages = stages[stages.read_bytes > 0].sort_values(["application", "input", "read_bytes"])
    growth = stages.groupby(["application", "input"]).read_bytes.pct_change()
    return stages.assign(data=(growth.isna() | (growth > _SAME_BYTES)).cumsum())


def repeated_scan(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
    groups = _scans(whole_tasks(run.tasks)).sort_values("start_s").groupby("data")
    repeated = [scans for _, scans in groups if len(scans) >= _FEWEST_SCANS]
    if not repeated:
        return
    again = pd.concat(scans.iloc[1:] for scans in repeated)
    in_tasks = unclaimed.where(_in_tasks)
    reading = in_tasks.where(_reads)
    # Spark times the scans of columnar files. For other files, only stacks show that part.
    is_timed = again.scan_s.notna().all()
    spent_s = again[["scan_s", "busy_s"]].min(axis=1).sum()
    share = spent_s / unclaimed.whole_s
    if not is_timed and not run.is_log:
        all_s = (run.tasks.end_s - run.tasks.start_s)[run.tasks.input_bytes > 0].sum()
        share = min(share, reading.share * again.busy_s.sum() / all_s)
    found = in_tasks.at_most(share, first=_reads)
    if found.share < NOTICEABLE:
        return
    worst = max(repeated, key=lambda scans: scans.busy_s.iloc[1:].sum())
    name = f"`{worst.name.iloc[0]}`" if worst.name.iloc[0] else "one input"
    is_measured = is_timed or not run.is_log
    what = "Reading input again takes" if is_measured else "Stages that read input again take"
    stages = ", ".join(map(str, worst.stage[:_FEWEST_SCANS]))
    if len(worst) > _FEWEST_SCANS:
        stages += " and others"
    # Filling the cache, and reading it, cost about as much as one of the scans.
    saved = found.share * (1 - len(repeated) / len(again)) if is_measured else None
    yield Finding(
        found,
        f"{what} {percent(found.share)} of training. The same {size(worst.read_bytes.min())} of"
        f" {name} is scanned {len(worst)} times, in stages {stages}.",
        [evidence.advise("cache_input", saved, input=name)],
    )


def fit_per_column(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
    tasks = run.tasks.assign(busy_s=run.tasks.end_s - run.tasks.start_s)
    if not tasks.action.isin(FITS_MANY_COLUMNS).any():
        return
    # Each of these fits is one query, or else one job of one stage that reads the data.
    stages = tasks.groupby(STAGE).agg(
        action=("action", "first"),
        query=("query", "first"),
        start_s=("start_s", "min"),
        end_s=("end_s", "max"),
        busy_s=("busy_s", "sum"),
        shuffled=("local_read_bytes", "sum"),
        fetched=("remote_read_bytes", "sum"),
    )
    stages = stages.sort_values("start_s").astype({"action": object})
    reads_data = stages.shuffled + stages.fetched == 0
    is_new = stages["query"] != stages["query"].shift()
    stages["begins_fit"] = is_new.where(stages["query"] >= 0, reads_data)
    # A search fits the same pipeline many times, but with other calls in between.
    stages["row"] = (stages.action != stages.action.shift()).cumsum()
    for action in FITS_MANY_COLUMNS:
        own = stages[stages.action == action]
        rows = own.groupby("row").agg(
            fits=("begins_fit", "sum"),
            start_s=("start_s", "min"),
            end_s=("end_s", "max"),
            busy_s=("busy_s", "sum"),
        )
        rows = rows[rows.fits >= _FEWEST_FITS]
        if rows.empty:
            continue
        span = (rows.end_s - rows.start_s).sum() / run.window.length_s
        working = unclaimed.where(_in_tasks).at_most(rows.busy_s.sum() / unclaimed.whole_s)
        # Between the fits' tasks, the driver plans the next one.
        waiting = unclaimed.where(lambda cost: not _in_tasks(cost)).at_most(
            span - working.share, first=lambda cost: cost.via is Via.PROVIDER
        )
        found = working + waiting
        if found.share < NOTICEABLE:
            continue
        place = stage_calls(run).place[own.index[0]]
        at = f" at {place}" if place else ""
        # One fit is planned once, and passes over the rows once. It still counts every column.
        saved = (waiting.share + working.share / 2) * (1 - len(rows) / rows.fits.sum())
        estimator = action.partition(".")[0]
        yield Finding(
            found,
            f"{rows.fits.max()} fits of `{estimator}` run one after another{at}, each with a pass"
            f" over the data. They take {percent(found.share)} of training.",
            [evidence.advise("one_fit", saved, estimator=estimator)],
            place=place or None,
        )
        unclaimed -= found
