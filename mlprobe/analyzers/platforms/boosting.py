"""XGBoost and LightGBM."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule
from mlprobe.analyzers.vocabulary import Section, Unit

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
        ),
    ],
    step_loops={
        Unit.ROUND: "xgboost.training.train lightgbm.engine.train xgboost.*.cv lightgbm.*.cv"
    },
    sections={Section.EVALUATION: "xgboost.core.eval_set lightgbm.basic.eval*"},
    fixes={
        "half_gradients": "Halve `max_bin`, which halves the histograms that are exchanged.",
        "set_threads": "Set `nthread` or `num_threads` to {count}.",
    },
)
