"""Classifies forest cover from a CSV table with Keras.

https://github.com/google-research/google-research/issues/243
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

FIXED = "--fixed" in sys.argv
ROWS, COLUMNS, CLASSES, BATCH, EPOCHS = 16384, 54, 7, 512, 4


def write_table(path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(ROWS, COLUMNS))
    cover = (values @ rng.normal(size=(COLUMNS, CLASSES))).argmax(1)
    np.savetxt(
        path, np.column_stack([values, cover]), fmt=["%.3f"] * COLUMNS + ["%d"], delimiter=","
    )


def parse_csv(text):
    *values, cover = tf.io.decode_csv(text, [[0.0]] * COLUMNS + [[0]])
    return tf.stack(values, axis=-1), cover


def input_fn(path):
    dataset = tf.data.TextLineDataset(str(path)).shuffle(2048, seed=0)
    if FIXED:
        dataset = dataset.batch(BATCH, drop_remainder=True).map(parse_csv, num_parallel_calls=2)
    else:
        dataset = dataset.map(parse_csv, num_parallel_calls=2).batch(BATCH, drop_remainder=True)
    return dataset.repeat().prefetch(2)


def main():
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential(
        [
            tf.keras.Input((COLUMNS,)),
            tf.keras.layers.Dense(128, activation="relu"),
            tf.keras.layers.Dense(64, activation="relu"),
            tf.keras.layers.Dense(CLASSES, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "covertype.csv"
        write_table(path)
        dataset = input_fn(path)
        start = time.perf_counter()
        history = model.fit(
            dataset, epochs=EPOCHS, steps_per_epoch=ROWS // BATCH, shuffle=False, verbose=2
        )
        seconds = time.perf_counter() - start
    print(f"train_s={seconds:.3f} loss={history.history['loss'][-1]:.4f}")


if __name__ == "__main__":
    main()
