"""The jobs whose scaling is predicted, and the runs that each needs."""

from typing import NamedTuple

from benchmarks.predict.recording import LabRun

ROWS = 24_000
CORES = 0.18  # eight nodes, with their agents, fit on two cores
SMALL = [(workers, fraction) for fraction in (0.25, 0.125) for workers in (1, 2, 3)]


class Job(NamedTuple):
    name: str
    trainer: str
    mbit: int
    epochs: int
    batch: int | None  # rows for each worker and step. `None` is all of the worker's rows
    large: tuple[int, ...] = (8, 6)  # the workers to predict, on all of the data

    @property
    def sizes(self):
        return [(workers, 1.0) for workers in self.large] + SMALL

    def run(self, folder, workers, fraction):
        rows = round(ROWS * fraction)
        batch = self.batch or rows // workers
        steps = self.epochs * rows // (batch * workers)
        trainer = f"{self.trainer} --task mlp --rows {rows} --batch {batch} --steps {steps}"
        folder = folder / self.name / f"{workers}x{fraction:g}"
        return LabRun(folder, workers, CORES, self.mbit, trainer)


JOBS = [
    Job("pmls-minibatch", "pmls", 1000, 36, 500),
    Job("torch-fullbatch", "torch", 100, 48, None),
    Job("mxnet-minibatch", "mxnet", 1000, 24, 500),
    Job("pmls-fullbatch", "pmls", 50, 40, None, large=(8,)),
]
