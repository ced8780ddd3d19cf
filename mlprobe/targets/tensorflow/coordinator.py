"""The coordinator: it builds the graphs, and schedules them on the workers."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from mlprobe.targets import data, model
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.scorer import Scorer
from mlprobe.targets.tensorflow.worker import FEATURES_FILE, LABELS_FILE
from mlprobe.targets.work import Work

# Asynchronous steps are queued this far ahead: enough that no worker waits for the coordinator.
QUEUED_STEPS = 16


class Trainer:
    def __init__(self, work: Work, addresses: dict[str, list[str]]) -> None:
        self.work = work
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(addresses), task_type="chief", task_id=0, rpc_layer="grpc"
        )
        # Without this, the first layer's weights would all sit on one server.
        partitioner = tf.distribute.experimental.partitioners.MinSizePartitioner(
            max_shards=len(addresses["ps"])
        )
        strategy = tf.distribute.ParameterServerStrategy(resolver, partitioner)
        with strategy.scope():
            self.layers = [
                (tf.Variable(weights), tf.Variable(biases))
                for weights, biases in model.layers(work, model.initial(work))
            ]
        self.shards = tf.nest.flatten(self.layers, expand_composites=True)
        # Workers add their steps to these: the variables themselves, or sums that lie beside them.
        self.targets = self.shards
        if work.mode == "sync":
            self.targets = [_zeros_beside(shard) for shard in self.shards]
        self.coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        self.rows = iter(self.coordinator.create_per_worker_dataset(self.dataset))

    def dataset(self) -> tf.data.Dataset:
        """Every element is all the rows, read once and kept in the worker's memory."""

        def read(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            x = tf.io.decode_raw(tf.io.read_file(FEATURES_FILE), tf.float32)
            y = tf.io.decode_raw(tf.io.read_file(LABELS_FILE), tf.int32)
            return tf.reshape(x, [-1, self.work.features]), y

        return tf.data.Dataset.range(1).map(read).cache().repeat()

    def loss(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        for depth, (weights, biases) in enumerate(self.layers):
            x = tf.nn.bias_add(tf.matmul(tf.nn.relu(x) if depth else x, weights), biases)
        if self.work.task == "logreg":
            losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(y, tf.float32), x[:, 0])
        else:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, x)
        return tf.reduce_mean(losses)

    @tf.function
    def train_batch(self, rows: Iterator, position: tf.Tensor) -> tf.Tensor:
        """`position` is a step and a share. A negative step only warms the worker up."""
        work = self.work
        step, share = position[0], position[1]
        share_rows = (work.rows - share + work.workers - 1) // work.workers
        within = (step * work.batch + tf.range(work.batch, dtype=tf.int64)) % share_rows
        x, y = (tf.gather(whole, within * work.workers + share) for whole in next(rows))
        with tf.GradientTape() as tape:
            loss = self.loss(x, y)
        rate = tf.where(step < 0, 0.0, -work.lr / work.workers)
        gradients = tape.gradient(loss, self.shards, output_gradients=rate)
        for target, gradient in zip(self.targets, gradients, strict=True):
            target.assign_add(gradient, read_value=False)
        return loss

    @tf.function
    def apply_sums(self) -> None:
        for shard, total in zip(self.shards, self.targets, strict=True):
            with tf.device(shard.device):  # or the sums would travel through the coordinator
                shard.assign_add(total, read_value=False)
                total.assign(tf.zeros_like(total), read_value=False)

    def schedule(self, step: int) -> tf.distribute.coordinator.RemoteValue:
        for share in range(self.work.workers):
            position = tf.constant([step, share], tf.int64)
            last = self.coordinator.schedule(self.train_batch, args=(self.rows, position))
        return last

    def run_round(self, step: int) -> None:
        self.schedule(step)
        self.coordinator.join()
        if self.work.mode == "sync":
            self.apply_sums()

    def exported(self) -> np.ndarray:
        return model.flatten([shard.numpy() for shard in self.shards])


def _zeros_beside(shard: tf.Variable) -> tf.Variable:
    with tf.device(shard.device):
        return tf.Variable(tf.zeros(shard.shape), trainable=False)


def main() -> None:
    assignment = Assignment.from_environment()
    work = assignment.work
    held_out = data.load_all(work)[1]
    trainer = Trainer(work, assignment.addresses)
    trainer.run_round(-1)

    scorer = Scorer(work, held_out)
    queued: deque[tf.distribute.coordinator.RemoteValue] = deque()
    for step in range(work.steps):
        if work.mode == "sync":
            trainer.run_round(step)
        else:
            queued.append(trainer.schedule(step))
            if len(queued) > QUEUED_STEPS:
                queued.popleft().get()
        scorer.progress(step + 1 - len(queued))
    trainer.coordinator.join()
    scorer.finish(trainer.exported())


if __name__ == "__main__":
    main()
