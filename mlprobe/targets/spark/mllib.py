"""MLlib's own estimators, which run L-BFGS on full batches inside the JVM."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from pyspark import RDD, SparkContext
from pyspark.ml.classification import LogisticRegression, MultilayerPerceptronClassifier
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession

from mlprobe.targets import data
from mlprobe.targets.data import Rows
from mlprobe.targets.scorer import Scorer
from mlprobe.targets.spark.records import records
from mlprobe.targets.work import Work

PROGRESS_PERIOD_S = 1.0


def train(context: SparkContext, work: Work, held_out: Rows) -> None:
    spark = SparkSession(context)
    workers = context.parallelize(range(work.workers), work.workers)
    training = frame(spark, workers.map(lambda worker: data.load(work, worker)[0])).cache()
    training.count()
    if work.task == "logreg":
        estimator = LogisticRegression(maxIter=work.steps, family="binomial")
    else:
        estimator = MultilayerPerceptronClassifier(
            maxIter=work.steps, layers=work.widths, seed=work.seed
        )

    scorer = Scorer(work, held_out)
    tracker = context.statusTracker()
    jobs_before = len(tracker.getJobIdsForGroup())
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(estimator.fit, training)
        while wait([fit], PROGRESS_PERIOD_S).not_done:  # an iteration is about one job
            scorer.progress(min(work.steps, len(tracker.getJobIdsForGroup()) - jobs_before))
    fitted = fit.result()
    train_s = scorer.elapsed_s()

    summary = fitted.summary if work.task == "logreg" else fitted.summary()
    scored = fitted.transform(frame(spark, context.parallelize([held_out], 1)))
    probabilities = np.array([row[0].toArray() for row in scored.select("probability").collect()])
    right = probabilities[np.arange(len(held_out.y)), held_out.y]
    scorer.report(
        train_s,
        steps=summary.totalIterations,
        samples=summary.totalIterations * work.rows,
        loss=float(-np.log(np.maximum(right, np.finfo(float).tiny)).mean()),
        accuracy=float((probabilities.argmax(axis=1) == held_out.y).mean()),
    )


def frame(spark: SparkSession, shares: RDD) -> DataFrame:
    schema = "label double, features array<float>"
    table = spark.createDataFrame(shares.flatMap(records), schema, verifySchema=False)
    return table.withColumn("features", array_to_vector("features"))
