"""A worker. It runs the graphs that the coordinator sends, on rows that it keeps on its node."""

import os
import tempfile

import numpy as np

from mlprobe.targets import data
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.tensorflow.server import serve
from mlprobe.targets.work import Work

# Relative to each worker's own folder, since one graph must find them on every node.
FEATURES_FILE = "features.f32"
LABELS_FILE = "labels.i32"


def write_rows(work: Work) -> None:
    """All the training rows: the coordinator hands a batch to whichever worker is free."""
    rows, _ = data.load_all(work)
    rows.x.tofile(FEATURES_FILE)
    rows.y.astype(np.int32).tofile(LABELS_FILE)


def main() -> None:
    assignment = Assignment.from_environment()
    os.chdir(tempfile.mkdtemp())
    write_rows(assignment.work)
    serve(assignment, "worker")


if __name__ == "__main__":
    main()
