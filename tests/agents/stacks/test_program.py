import os
from types import SimpleNamespace

import pytest

from mlprobe.agents.sensors.python import pyspy
from mlprobe.agents.sensors.python.program import Program
from mlprobe.agents.sensors.stack_table import Frame

ENTRY_POINT = """#!/usr/bin/python
import re
import sys
from trainer.cli import main
if __name__ == '__main__':
    sys.exit(main())
"""


def package(*arguments, parent=None):
    process = SimpleNamespace(pid=os.getpid(), command=["python", *map(str, arguments)])
    return Program.of(process, parent).package


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "trainer.run", "-m", "other"],
        ["-X", "importtime", "-W", "error", "-Bum", "trainer"],
        ["-mtrainer.run"],
        ["-u", "/env/lib/python3.9/site-packages/trainer/run.py", "-m", "other"],
    ],
)
def test_the_package_is_read_from_the_interpreters_own_arguments(arguments):
    assert package(*arguments) == "trainer"


def test_a_console_script_runs_its_entry_points_package_and_other_scripts_run_none(tmp_path):
    (script := tmp_path / "train").write_text(ENTRY_POINT)
    assert package(script) == "trainer"
    script.write_text("from torch import nn\nprint(nn)\n")
    assert package(script) == package(tmp_path / "missing.py") == package() == ""


def test_a_spawned_child_runs_its_parents_package():
    assert package("-c", "spawn_main()", parent=Program("trainer", "/", "")) == "trainer"


def test_py_spys_failures_and_cut_stacks_both_count_as_lost():
    roots = ["main"] * 10 + ["inner"] + ["main"] * 10 + ["other"] + ["_shutdown"] * 8
    spans = [
        pyspy.Span(1, 1, "", 10_000 * n, 10_000 * (n + 1), (Frame(root, "a.py", n),))
        for n, root in enumerate(roots)
    ]
    assert pyspy.count_rounds("Samples: 30 Errors: 5", spans, 100) == (35, 7)
    assert pyspy.count_rounds("Samples: 0 Errors: 9", [], 100) == (9, 9)
