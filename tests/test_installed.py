"""An editable checkout lies outside site-packages, which changes what counts as the user's code."""

import re
import subprocess
import sys
from pathlib import Path

import mlprobe
from tests.agents.stacks.pythons import python
from tests.harness import require

SOURCE = Path(__file__).parents[1] / "mlprobe"


def files_in(package):
    paths = (p for p in package.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(package): path.read_bytes() for path in paths}


def test_the_tests_and_their_children_import_an_installed_copy_of_the_whole_source():
    installed = Path(mlprobe.__file__).parent
    require(installed != SOURCE, "mlprobe installed from a wheel, as scripts/test does")
    where = [sys.executable, "-c", "import mlprobe; print(mlprobe.__file__, end='')"]
    assert subprocess.check_output(where, text=True) == mlprobe.__file__
    theirs, ours = files_in(installed), files_in(SOURCE)
    assert [path for path in theirs | ours if theirs.get(path) != ours.get(path)] == []


def test_condas_python_has_every_function_of_os_that_we_call():
    """It is built against an old glibc, and so lacks some, such as `memfd_create`."""
    sources = Path(mlprobe.__file__).parent.rglob("*.py")
    used = {name for path in sources for name in re.findall(r"\bos\.(\w+)", path.read_text())}
    known = subprocess.check_output([python("3.15"), "-c", "import os; print(*dir(os))"], text=True)
    assert "pread" in used and used <= set(known.split())
