"""ALS on ratings of rank one, which it fits from any start."""

import numpy as np
import session
from pyspark.ml.recommendation import ALS

spark = session.start(globals()["SUBMIT_ARGUMENTS"])
rows = spark.range(144).selectExpr("int(id / 12) as user", "int(id % 12) as item")
rows = rows.selectExpr("*", "float((1 + user / 12) * (1 + item / 12)) as rating")
model = ALS(rank=1, maxIter=2, regParam=1e-4, seed=0).fit(rows)
users, items = (
    np.array([row.features for row in sorted(factors.collect())])
    for factors in (model.userFactors, model.itemFactors)
)
ratings = np.outer(*[1 + np.arange(12) / 12] * 2)
# Factors differ by a scale from one start to another, so their products stand for the weights.
predicted = users @ items.T
result = {
    "weights": predicted.ravel(),
    "losses": [np.mean(ratings**2), np.mean((ratings - predicted) ** 2)],
    "blocks": model.userFactors._jdf.rdd().getNumPartitions(),
}
spark.stop()
