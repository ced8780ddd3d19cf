"""XGBoost and LightGBM."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import Job, Remedy, Values
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Effect, Section, Unit


def _parameters(job: Job, _: str) -> Values:
    """The user's dictionary of them. The scikit-learn estimators have none."""
    if not (found := job.find(r"\b(?:train|cv)\((?:params=)?([\w.]+),")):
        return {}
    place, line = found
    return {"before_train": f"# Before the statement at {place}:", "params": line[1]}


def _halves_bins(default: int) -> str:
    return f"{{before_train}}\n{{params}}['max_bin'] = {{params}}.get('max_bin', {default}) // 2"


_SMALLER_HISTOGRAMS = Remedy(
    "smaller_histograms",
    "Halve `max_bin`, which halves the histograms that the workers exchange. Where the data set is"
    " binned before training, as a `QuantileDMatrix` is, give it the same `max_bin`.",
    Effect.CHANGES,
    "The trees get half as many places to split at, so they differ.",
    fills=_parameters,
)

PLATFORM = Platform(
    packages="xgboost lightgbm",
    frames=[
        rules.saves("xgboost.core.save_model lightgbm.basic.save_model"),
        Rule("xgboost.tracker.wait_for", kind=FrameKind.JOIN),
        rules.starts(
            "xgboost.collective.init xgboost.core.__init__ lightgbm.basic.set_network"
            " lightgbm.basic.construct"
        ),
        rules.collective("xgboost.collective.allreduce xgboost.collective.broadcast"),
        # Boosting builds histograms and reduces them across ranks in one native call.
        rules.steps(
            "xgboost.core.update xgboost.core.boost xgboost.core.eval_set lightgbm.basic.update",
            kind=FrameKind.MAY_EXCHANGE,
            tag=Tag.EXCHANGES_IN_STEP,
        ),
    ],
    step_loops={
        Unit.ROUND: "xgboost.training.train lightgbm.engine.train xgboost.*.cv lightgbm.*.cv"
    },
    sections={Section.EVALUATION: "xgboost.core.eval_set lightgbm.basic.eval*"},
    remedies=[
        replace(_SMALLER_HISTOGRAMS, code=_halves_bins(256), only_with="xgboost.*"),
        replace(_SMALLER_HISTOGRAMS, code=_halves_bins(255)),
        replace(
            general.SET_THREADS,
            does="Set the booster's `nthread` to {count}.",
            code="{before_train}\n{params}['nthread'] = {count}",
            fills=_parameters,
            only_with="xgboost.*",
        ),
        replace(
            general.SET_THREADS,
            does="Set the booster's `num_threads` to {count}.",
            code="{before_train}\n{params}['num_threads'] = {count}",
            fills=_parameters,
        ),
    ],
)
