"""scikit-learn's random forest."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

x = np.random.default_rng(0).normal(size=(200, 3))
y = x[:, 0] > x[:, 1]
forest = RandomForestClassifier(10, random_state=0).fit(x, y)
result = {
    "weights": forest.predict_proba(x).ravel(),
    "losses": (0.5, 1 - forest.score(x, y)),
    "jobs": forest.n_jobs,
}
