"""How `mlprobe try` applies a remedy: it runs the remedy's own code, where its comments say.

So what the user pastes is what was measured.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from mlprobe.analyzers.vocabulary import Activity, Effect, Section

if TYPE_CHECKING:
    from mlprobe.analyzers.platforms.remedy import Job, Values


@dataclass(frozen=True)
class Trial:
    # It is worth a trial where these take time, even if no finding advises it.
    shortens: tuple[Section | Activity, ...] = ()
    # The values of `{count}` to try then, from the job's cores and its workers.
    counts: Callable[[int, int], Iterable[int]] | None = None
    # Any other values that its code needs then. `None` if this job could not gain by it.
    values: "Callable[[Job], Values | None]" = lambda job: {}
    # An expression that is true in the job once the change has taken hold. It may use `torch`.
    holds: str = ""
    # For a change to arguments: an expression on a call's own, and on the `new` ones, that is true
    # if the change is meant for that call.
    fits: str = ""
    # For a change that is a deletion: the calls that do nothing when the user's code makes them.
    removes: str = ""
    # Its first steps may take minutes, which is no hang.
    starts_slowly: bool = False


class Way(StrEnum):
    AT_TOP = auto()
    BEFORE_LOOP = auto()
    BEFORE_CALL = auto()
    ARGUMENTS = auto()
    AROUND_FORWARD = auto()
    SHELL = auto()
    SPARK = auto()
    REMOVAL = auto()


class Piece(NamedTuple):
    way: Way
    comment: str
    code: str
    calls: str = ""  # the full names of those that it changes


class Candidate(NamedTuple):
    """A remedy, written out for one job's trial."""

    remedy: str
    effect: Effect
    pieces: tuple[Piece, ...]
    holds: str = ""
    starts_slowly: bool = False
    fits: str = ""
    notes: tuple[str, ...] = ()  # the comments on what its names stand for


_WAYS = {
    r"At the top of the file": Way.AT_TOP,
    r"Before the training loop|After the statement at \S+": Way.BEFORE_LOOP,
    r"Before [\w.]+(\.train|\.fit)\(.*\)": Way.BEFORE_CALL,
    r"Before (the statement) at \S+": Way.BEFORE_CALL,
    r"Add to the arguments of spark-submit": Way.SPARK,
    r"Set in the arguments of (.+?)(?:\(\.\.\.\))?(?: at \S+)?": Way.ARGUMENTS,
    r"Around the forward pass and the loss": Way.AROUND_FORWARD,
    # DDP decides in the forward pass whether the backward pass will exchange gradients.
    r"Around each micro-batch's forward and backward pass": Way.AROUND_FORWARD,
    r"In the shell that starts the job": Way.SHELL,
}
_LIGHTNING = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
# The calls that those comments name, each by the module that has it.
_CALLS = {
    "DataLoader": "torch.utils.data.DataLoader",
    "DistributedDataParallel": "torch.nn.parallel.DistributedDataParallel",
    "Embedding": "torch.nn.Embedding",
    "torch.compile": "torch.compile",
    "dataset.map": "tensorflow.python.data.ops.dataset_ops.DatasetV2.map",
    "model.compile": "keras.src.trainers.trainer.Trainer.compile",
    "Fabric": "lightning.fabric.fabric.Fabric lightning_fabric.fabric.Fabric",
    "ALS": "pyspark.ml.recommendation.ALS",
    "Accelerator": "accelerate.accelerator.Accelerator",
    # Each subclass has an `__init__` of its own, and all of them end here.
    "TrainingArguments": "transformers.training_args.TrainingArguments.__post_init__",
    ".train": "transformers.trainer.Trainer.train",
    "the statement": "xgboost.training.train xgboost.training.cv lightgbm.engine.train"
    " lightgbm.engine.cv",
    "the forest": " ".join(
        f"sklearn.ensemble.{kind}{task}"
        for kind in ("RandomForest", "ExtraTrees")
        for task in ("Classifier", "Regressor")
    ),
    "the search": "sklearn.model_selection.GridSearchCV sklearn.model_selection.RandomizedSearchCV",
    "the cross-validation": "sklearn.model_selection.cross_val_score"
    " sklearn.model_selection.cross_validate",
    "Trainer": " ".join(f"{module}.Trainer" for module in _LIGHTNING),
    ".fit": " ".join(f"{module}.Trainer.fit" for module in _LIGHTNING),
    **{name: f"torch.optim.{name}" for name in ("Adam", "AdamW", "SGD", "Adagrad")},
}


def pieces_of(code: str, trial: Trial) -> list[Piece]:
    """Empty if any piece goes where a trial cannot put it."""
    if trial.removes:
        return [Piece(Way.REMOVAL, "Remove this call", "", trial.removes)]
    _, *parts = re.split(r"(?m)^# (.*):\n", code)
    pieces = [_piece(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    known = [piece for piece in pieces if piece]
    return known if len(known) == len(pieces) else []


def _piece(comment: str, code: str) -> Piece | None:
    for pattern, way in _WAYS.items():
        if match := re.fullmatch(pattern, comment):
            if not match.groups():
                return Piece(way, comment, code.rstrip())
            calls = _CALLS.get(match[1])
            return Piece(way, comment, code.rstrip(), calls) if calls else None
    return None
