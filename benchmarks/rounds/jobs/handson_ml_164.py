"""A capsule network with routing by agreement classifies small glyphs, in TensorFlow.

https://github.com/ageron/handson-ml/issues/164
"""

import sys
import time

import numpy as np
import tensorflow as tf

FIXED = "--fixed" in sys.argv
STEPS, BATCH, CLASSES = 22, 32, 10
PRIMARY, PRIMARY_DIM, DIGIT_DIM = 576, 8, 16


def squash(vectors):
    square = tf.reduce_sum(tf.square(vectors), -1, keepdims=True)
    return vectors * square / (1 + square) / tf.sqrt(square + 1e-7)


class CapsNet(tf.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = tf.Variable(tf.random.normal([5, 5, 1, 16], stddev=0.2))
        self.conv2 = tf.Variable(tf.random.normal([2, 2, 16, 128], stddev=0.1))
        shape = [PRIMARY, CLASSES, DIGIT_DIM, PRIMARY_DIM]
        self.poses = tf.Variable(tf.random.normal(shape, stddev=0.1))

    def predictions(self, primary):
        if FIXED:
            return tf.einsum("pcde,bpe->bpcd", self.poses, primary)
        poses = tf.tile(self.poses[None], [BATCH, 1, 1, 1, 1])
        inputs = tf.tile(primary[:, :, None, :, None], [1, 1, CLASSES, 1, 1])
        return tf.squeeze(tf.matmul(poses, inputs), -1)

    def __call__(self, images):
        features = tf.nn.relu(tf.nn.conv2d(images, self.conv1, 2, "VALID"))
        features = tf.nn.conv2d(features, self.conv2, 2, "VALID")
        votes = self.predictions(squash(tf.reshape(features, [BATCH, PRIMARY, PRIMARY_DIM])))
        first = squash(tf.reduce_sum(votes, 1, keepdims=True) / CLASSES)
        agreement = tf.stop_gradient(tf.reduce_sum(votes * first, -1))
        digits = squash(tf.reduce_sum(tf.nn.softmax(agreement)[..., None] * votes, 1))
        return tf.sqrt(tf.reduce_sum(tf.square(digits), -1) + 1e-7)


def margin_loss(lengths, labels):
    present = tf.one_hot(labels, CLASSES)
    missed = present * tf.square(tf.nn.relu(0.9 - lengths))
    invented = 0.5 * (1 - present) * tf.square(tf.nn.relu(lengths - 0.1))
    return tf.reduce_mean(tf.reduce_sum(missed + invented, 1))


def main():
    tf.random.set_seed(0)
    rng = np.random.default_rng(0)
    glyphs = (rng.random((CLASSES, 7, 7, 1)) > 0.6).repeat(4, 1).repeat(4, 2)
    labels = rng.integers(CLASSES, size=(STEPS, BATCH))
    images = (glyphs[labels] + rng.normal(0, 0.8, (STEPS, BATCH, 28, 28, 1))).astype(np.float32)
    model = CapsNet()
    optimizer = tf.keras.optimizers.Adam(1e-3)
    optimizer.build(model.trainable_variables)

    @tf.function
    def train_step(x, y):
        with tf.GradientTape() as tape:
            loss = margin_loss(model(x), y)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    start = time.perf_counter()
    for step in range(STEPS):
        loss = float(train_step(images[step], labels[step]))
        if step % 10 == 0:
            print(f"step {step} loss {loss:.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss:.4f}")


if __name__ == "__main__":
    main()
