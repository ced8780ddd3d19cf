import pytest

from mlprobe.trials.bench import Bench
from mlprobe.trials.job import Job
from mlprobe.trials.sandbox.brief import Isolation
from mlprobe.trials.sandbox.writable import writable_folders


@pytest.fixture(scope="session")
def bench_for(tmp_path_factory):
    """A bench that times the given steps, with no profile before."""

    def make(command, window):
        folder = tmp_path_factory.mktemp("bench")
        (folder / "cache").mkdir()
        job = Job(command, Isolation(writable=writable_folders(command, {})), folder / "cache")
        bench = Bench(job, folder, 280, lambda doing: None)
        bench.window, bench.usual_wall_s, bench.folder = window, 30, folder
        return bench

    return make
