"""Where recordings are reduced: in processes here, or on Spark. Both run the same function."""

import contextlib
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from mlprobe.errors import MlprobeError

# Calls a function with each recording's path, and yields the results in order.
Engine = Callable[[Callable[[Path], Any], list[Path]], Iterator[Any]]

# Below this, starting a pool takes longer than reducing.
_POOL_BYTES = 4 << 20
# Each takes a few hundred MB.
_MOST_PROCESSES = 16
# Results come back a few rounds at a time, so that the driver's JVM never holds them all.
_ROUNDS_PER_JOB = 8


def local(function: Callable[[Path], Any], paths: list[Path]) -> Iterator[Any]:
    if len(paths) > 1 and sum(map(os.path.getsize, paths)) > _POOL_BYTES:
        with ProcessPoolExecutor(min(os.cpu_count() or 1, len(paths), _MOST_PROCESSES)) as pool:
            yield from pool.map(function, paths)
    else:
        yield from map(function, paths)


@contextlib.contextmanager
def spark(master: str) -> Iterator[Engine]:
    try:
        from pyspark import SparkConf, SparkContext
    except ImportError:
        raise MlprobeError(
            "--engine spark needs PySpark. Run `pip install '.[spark]'` in mlprobe's clone."
        ) from None

    settings = {"ui.enabled": "false", "ui.showConsoleProgress": "false", "log.level": "OFF"}
    if master.startswith("local"):
        settings |= {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        context = SparkContext(
            master,
            "mlprobe",
            conf=SparkConf().setAll((f"spark.{k}", v) for k, v in settings.items()),
        )
    except Exception as error:
        raise MlprobeError(f"Spark did not start on {master}: {_cause(error)}") from None

    def engine(function: Callable[[Path], Any], paths: list[Path]) -> Iterator[Any]:
        size = _ROUNDS_PER_JOB * context.defaultParallelism
        for first in range(0, len(paths), size):
            batch = [path.resolve() for path in paths[first : first + size]]
            try:
                yield from context.parallelize(batch, len(batch)).map(function).collect()
            except Exception as error:
                raise MlprobeError(
                    f"Spark could not reduce the recordings: {_cause(error)}\n"
                    "Executors need them at the same path, and a Python with mlprobe's"
                    " dependencies (PYSPARK_PYTHON)."
                ) from None

    with context, tempfile.TemporaryDirectory() as folder:
        context.addPyFile(_zip_of_this_code(Path(folder, "mlprobe.zip")))
        yield engine


def _zip_of_this_code(path: Path) -> str:
    package = Path(__file__).parents[1]
    with zipfile.ZipFile(path, "w") as archive:
        for source in package.rglob("*.py"):
            archive.write(source, source.relative_to(package.parent))
    return str(path)


def _cause(error: Exception) -> str:
    """The innermost message of a trace that runs through Python and Java."""
    lines = [line for line in str(error).splitlines() if "Error: " in line or "Exception: " in line]
    return (lines[-1].partition("Error: ")[2] or lines[-1] if lines else str(error)).strip(": ")
