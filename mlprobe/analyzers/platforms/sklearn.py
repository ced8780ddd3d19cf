"""scikit-learn."""

from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.platforms.rules import Platform
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Effect

# The modules whose estimators run their jobs side by side if they are given `n_jobs`. Others take
# it and make no use of it, as `LogisticRegression` does.
PARALLEL_ESTIMATORS = {
    "sklearn.ensemble._forest": "forest",
    "sklearn.ensemble._bagging": "bagging estimator",
    "sklearn.model_selection._search": "search",
    "sklearn.model_selection._validation": "cross-validation",
    "sklearn.multiclass": "one-against-the-rest classifier",
    "sklearn.multioutput": "multi-output estimator",
}

PLATFORM = Platform(
    packages="sklearn",
    remedies=[
        Remedy(
            "parallel_jobs",
            "Pass `n_jobs={count}` to the {estimator} that is fitted{at}.",
            Effect.ROUNDING,
            code="# Set in the arguments of the {estimator}:\nn_jobs={count},",
            trial=Trial(),
        )
    ],
)
