"""Federated averaging of a Keras classifier over three simulated partners.

https://github.com/LabeliaLabs/distributed-learning-contributivity/issues/98
"""

import sys
import time

import keras
import numpy as np

FIXED = "--fixed" in sys.argv
PARTNERS, ROUNDS, ROWS, FEATURES, CLASSES = 3, 5, 1024, 48, 6


def create_model():
    model = keras.Sequential(
        [
            keras.Input((FEATURES,)),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(CLASSES, activation="softmax"),
        ]
    )
    model.compile(optimizer=keras.optimizers.SGD(0.1), loss="sparse_categorical_crossentropy")
    return model


def fit_partner(model, weights, x, y):
    model.set_weights(weights)
    history = model.fit(x, y, batch_size=64, epochs=1, verbose=0)
    return model.get_weights(), history.history["loss"][-1]


def main():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.4, (CLASSES, FEATURES))
    labels = rng.integers(CLASSES, size=(PARTNERS, ROUNDS, ROWS))
    inputs = (centres[labels] + rng.normal(size=(*labels.shape, FEATURES))).astype("float32")
    shared = create_model()
    weights = shared.get_weights()
    start = time.perf_counter()
    for minibatch in range(ROUNDS):
        results = []
        for x, y in zip(inputs[:, minibatch], labels[:, minibatch], strict=True):
            model = shared if FIXED else create_model()
            results.append(fit_partner(model, weights, x, y))
        updates, losses = zip(*results, strict=True)
        weights = [np.mean(layer, axis=0) for layer in zip(*updates, strict=True)]
        print(f"round {minibatch} loss {np.mean(losses):.4f}")
    shared.set_weights(weights)
    print(f"train_s={time.perf_counter() - start:.3f} loss={np.mean(losses):.4f}")


if __name__ == "__main__":
    main()
