"""Each kind of finding, with a job that has it and the same job fixed."""

import os
import sys
from typing import NamedTuple

from tests.harness import job, mlprobe, summary_in


class Twins(NamedTuple):
    nodes: int = 0  # none: outside the lab
    broken: str = ""  # the lab's options
    fixed: str = ""
    steps: int = 45


_TWO_LINKS = "--bandwidth 30mbit --second-link 10gbit"
TWINS = {
    "saturated_link": Twins(2, "--bandwidth 30mbit", "--bandwidth 10gbit"),
    "wrong_interface": Twins(2, _TWO_LINKS, _TWO_LINKS),
    "round_trips": Twins(2, "--delay 2ms", "--delay 2ms", 30),
    "nagle_stall": Twins(2),
    "hot_server": Twins(4, "--bandwidth 30mbit", "--bandwidth 30mbit", 35),
    "serialization_hotspot": Twins(2),
    "straggler": Twins(2),
    "checkpoint_stall": Twins(2),
    "hang": Twins(2),
    "slow_input": Twins(),
    "driver_bound": Twins(),
    "cpu_affinity": Twins(),
    "oversubscription": Twins(),
    "cpu_throttled": Twins(1, "--cpus 0.4"),
    "gc_pauses": Twins(steps=60),
    "gil_contention": Twins(),
    "skew": Twins(),
}


def findings_of(kind, state, folder):
    """Run the "broken" or "fixed" twin, and return the kinds that were found, dearest first."""
    twins = TWINS[kind]
    command = job("faults.py", kind, state, twins.steps)
    if kind == "skew":
        command = job("spark_job.py", "hot_key" if state == "broken" else "even_keys")
    verb = (
        ["lab", "--nodes", twins.nodes, *getattr(twins, state).split()] if twins.nodes else ["run"]
    )
    spark = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    done = mlprobe(*verb, "-o", folder, "--", *command, env=os.environ | spark)
    assert done.returncode == (kind == "hang" and state == "broken"), done.stderr
    return [finding["kind"] for finding in summary_in(folder)["findings"]]
