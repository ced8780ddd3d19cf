"""The interpreters to test with: this one, and any Python 3 that .ci/run put in .pythons."""

import sys
from pathlib import Path

from tests.harness import require

FOLDER = Path(__file__).parents[3] / ".pythons"
OTHERS = {
    path.parent.parent.name: str(path.resolve()) for path in sorted(FOLDER.glob("3*/bin/python"))
}
UNREADABLE = {"3.8", "3.9", "3.10", "3.13t", "3.14t"}
READABLE = {"ours": sys.executable} | {v: p for v, p in OTHERS.items() if v not in UNREADABLE}


def python(version):
    require(version in OTHERS, f"Python {version} in {FOLDER.name}")
    return OTHERS[version]
