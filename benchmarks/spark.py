"""Experiments on Spark's attributions: `python -m benchmarks.spark [kryo] [rdd] [link]`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark

from tests.harness import JOBS, MLPROBE, in_lab, mlprobe, summary_in

HOME = Path(pyspark.__file__).parent
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(os.environ.get("KEEP_IN") or SCRATCH.name)
os.environ |= {
    "SPARK_HOME": str(HOME),
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def seconds_of(summary, share):
    return share * (summary["training"]["end_s"] - summary["training"]["start_s"])


def kryo():
    """What a JVM job gains from Kryo, against what its serialization time falls by."""
    classes = FOLDER / "classes"
    subprocess.run(
        ["javac", "-proc:none", "-cp", HOME / "jars" / "*", "-d", classes, JOBS / "Rows.java"],
        check=True,
    )
    subprocess.run(["jar", "cf", FOLDER / "rows.jar", "-C", classes, "."], check=True)
    results = []
    for name in ("Java", "Kryo"):
        submit = [
            HOME / "bin" / "spark-submit",
            "--master",
            "local[1]",
            "--class",
            "Rows",
            "--conf",
        ]
        submit += [
            f"spark.serializer=org.apache.spark.serializer.{name}Serializer",
            FOLDER / "rows.jar",
            12,
        ]
        own_s = float(mlprobe("run", "-o", FOLDER / name, "--", *submit).stdout.split()[-1])
        summary = summary_in(FOLDER / name)
        results.append((own_s, seconds_of(summary, summary["activities"]["serialization"])))
        print(f"{name}: {own_s:.1f} s by its own clock, {results[-1][1]:.1f} s of serialization")
    gained, fell = (before - after for before, after in zip(*results, strict=True))
    print(f"serialization fell by {fell / gained:.2f} of what the job gained")


def rdd():
    """Where the extra time goes when the trainer keeps its parameters in an RDD."""
    results = []
    for mode in ("driver", "rdd"):
        train = [
            *MLPROBE,
            "train",
            "spark",
            "--task",
            "mlp",
            "--mode",
            mode,
            "--hidden-width",
            2048,
        ]
        mlprobe("run", "-o", FOLDER / mode, "--", *train, "--rows", 1000, "--steps", 15)
        summary = summary_in(FOLDER / mode)
        shuffling = summary["activities"]["shuffle"] + summary["serialization_within"]["shuffle"]
        results.append((seconds_of(summary, 1), seconds_of(summary, shuffling)))
        print(
            f"{mode}: {results[-1][0]:.1f} s, {results[-1][1]:.1f} s of it shuffle and the"
            " serialization beneath"
        )
        print(f"  {json.dumps(summary['activities'])}")
    extra, shuffled = (after - before for before, after in zip(*results, strict=True))
    print(f"shuffle accounts for {shuffled / extra:.2f} of the extra time")


def link():
    """A shuffle-heavy job on a standalone cluster, as its link slows."""
    before_s = None
    for mbit in (2000, 1000, 60, 30):
        scratch = FOLDER / f"scratch{mbit}"
        scratch.mkdir()
        summary, printed = in_lab(
            FOLDER / f"{mbit}mbit",
            *("bash", JOBS / "standalone.sh", JOBS / "spark_job.py", "repartition", 1),
            bandwidth=f"{mbit}mbit",
            env=os.environ | {"SCRATCH": str(scratch)},
        )
        own_s = float(printed.split()[-1])
        gain = (
            f", and twice the speed saved {1 - before_s / own_s:.0%}" if mbit in (1000, 30) else ""
        )
        print(f"{mbit} Mbit/s: {summary['verdict']['bottleneck']}, {own_s:.1f} s{gain}")
        before_s = own_s


with SCRATCH:
    for experiment in sys.argv[1:] or ["kryo", "rdd", "link"]:
        {"kryo": kryo, "rdd": rdd, "link": link}[experiment]()
