"""Which of the user's calls started some work, from the JVM's call stack that Spark logs."""

import re
from typing import NamedTuple

_FRAME = re.compile(r"^(?:\S*/)?([\w.$]+)\.([\w$<>]+)\((.*)\)$", re.MULTILINE)
_PLACE = re.compile(r"(\S+):([1-9]\d{0,5})")
_ML = (
    "org.apache.spark.ml.",
    "org.apache.spark.mllib.",
    "ml.dmlc.",
    "com.microsoft.azure.synapse.",
)
_SPARK = ("org.apache.spark.", "io.delta.", "com.nvidia.spark.", *_ML)
_PLUMBING = ("java.", "jdk.", "sun.", "scala.", "py4j.", "com.databricks.", "com.google.")
# These only pass a call on to the estimator that does the work.
_PASS_ON = re.compile(
    r"Predictor|Estimator|Pipeline(Model)?|Instrumentation|CrossValidator|TrainValidationSplit"
    r"|PythonMLLibAPI"
)
# What these do runs in a thread of Spark's own, whose stack does not reach the user's call.
_INTERNAL = re.compile(r"org\.apache\.spark\.(sql\.execution|util|scheduler|deploy)\.")
# The JVM's methods behind PySpark's.
_IN_PYTHON = {
    "collectToPython": "collect",
    "collectAndServe": "collect",
    "collectAsArrowToPython": "toPandas",
    "tailToPython": "tail",
    "showString": "show",
    "getRowsToPython": "show",
    "javaToPython": "rdd",
}
# The files of threads and of reflection, which Spark takes for the user's.
_NOT_USERS = re.compile(
    r"<unknown>|(CompletableFuture|FutureTask|ThreadPoolExecutor|Thread|ForkJoin\w*|Method"
    r"|\w*(MethodAccessorImpl|ConstructorAccessorImpl|HandleAccessor))\.java"
)


class Call(NamedTuple):
    """Either part is empty where Spark does not tell it."""

    action: str = ""  # such as `count` or `ALS.fit`
    place: str = ""  # the user's file and line

    @property
    def fits(self) -> bool:
        return self.action.endswith((".fit", ".train", ".run"))


def call_of(name: str, stack: str) -> Call:
    """`name` is Spark's own, as in "count at job.py:12". The innermost frame comes first."""
    named = call_in_name(name)
    estimator = place = ""
    for owner, method, source in _FRAME.findall(stack):
        if owner.startswith(_ML):
            estimator = _estimators_call(owner, method) or estimator
        elif not owner.startswith(_SPARK + _PLUMBING):
            place = source if _PLACE.fullmatch(source) else ""
            break
    # PySpark puts its own line in the name of some calls. Otherwise the name has the first line
    # outside Spark's core, which may be a library's.
    if ".py:" in named.place or not (estimator or place):
        place = named.place
    action = "" if _INTERNAL.match(stack) else named.action or _first_method(stack)
    return Call(estimator or action, place)


def call_in_name(name: str) -> Call:
    action, _, place = name.partition(" at ")
    if not re.fullmatch(r"[\w$<>]+", action) or not re.fullmatch(r"\S+:\d+", place):
        return Call()
    found = _PLACE.fullmatch(place)
    return Call(
        _IN_PYTHON.get(action, action) if action.isidentifier() else "",
        place.rpartition("/")[2] if found and not _NOT_USERS.fullmatch(found[1]) else "",
    )


def _first_method(stack: str) -> str:
    frame = _FRAME.match(stack)
    return _IN_PYTHON.get(frame[2], frame[2]) if frame and frame[2].isidentifier() else ""


def _estimators_call(owner: str, method: str) -> str:
    """Scala's closures have names such as `ALS$$anonfun$fit$1.apply` and `ALS.$anonfun$fit$1`."""
    words = re.findall(r"[^\W\d]\w*", f"{owner.rpartition('.')[2]}.{method}")
    words = [word for word in words if word not in ("anonfun", "anon", "adapted")]
    if len(words) < 2 or _PASS_ON.fullmatch(words[0]):
        return ""
    # A predictor's `fit` is its base class's, which calls `train`.
    is_fit = words[1] == "train" and ".mllib." not in owner
    return f"{words[0]}.{'fit' if is_fit else words[1]}"
