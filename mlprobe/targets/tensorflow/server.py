"""A parameter server. It holds the variables that the coordinator places on it."""

import tensorflow as tf

from mlprobe.targets.assignment import Assignment


def serve(assignment: Assignment, job: str) -> None:
    cluster = tf.train.ClusterSpec(assignment.addresses)
    tf.distribute.Server(cluster, job, assignment.index, protocol="grpc").join()


if __name__ == "__main__":
    serve(Assignment.from_environment(), "ps")
