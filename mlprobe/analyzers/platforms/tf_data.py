"""The settings of tf.data, which a Keras job need not be using."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general
from mlprobe.analyzers.platforms.remedy import Remedy, argument_of
from mlprobe.analyzers.platforms.rules import Platform
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Activity, Effect

PLATFORM = Platform(
    packages="tensorflow.python.data",
    remedies=[
        Remedy(
            "more_loaders",
            "Give the costly `Dataset.map` `num_parallel_calls`, and end the dataset with"
            " `.prefetch(2)`.",
            Effect.ROUNDING,
            "The samples keep their order, but random augmentation draws in another.",
            code=f"{argument_of('dataset.map')}\nnum_parallel_calls=-1,  # tf.data.AUTOTUNE",
            what_if=general.MORE_LOADERS.what_if,
            trial=Trial((Activity.INPUT,)),
        ),
        replace(
            general.PREPARE_ONCE,
            does="If the data fits in memory, add `.cache()` to the dataset after its costly"
            " `map`, and before `shuffle` and any random `map`.",
            learning="Whatever comes before the cache is drawn once, and repeats in every epoch."
            " So a random `map` that is itself the costly one cannot be cached.",
        ),
    ],
)
