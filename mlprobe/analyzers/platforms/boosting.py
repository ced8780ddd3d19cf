"""XGBoost and LightGBM."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import BEFORE_LOOP, Remedy
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Effect, Section, Unit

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
        Remedy(
            "smaller_histograms",
            "Halve `max_bin`, which halves the histograms that the workers exchange.",
            Effect.CHANGES,
            "The trees get half as many places to split at, so they differ.",
            code=f"{BEFORE_LOOP}\nparams['max_bin'] = params.get('max_bin', 256) // 2",
        ),
        replace(
            general.SET_THREADS,
            does="Set the booster's `nthread` to {count}.",
            code=f"{BEFORE_LOOP}\nparams['nthread'] = {{count}}",
            only_with="xgboost.*",
        ),
        replace(
            general.SET_THREADS,
            does="Set the booster's `num_threads` to {count}.",
            code=f"{BEFORE_LOOP}\nparams['num_threads'] = {{count}}",
        ),
    ],
)
