"""Starts a trial's hook in each of the job's Python processes.

This runs on whatever Python the job uses, which may lack mlprobe. Python 2 must parse it too.
"""

import os
import sys

_HERE = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _HERE]


def _start():  # type: () -> None
    import importlib.util

    path = os.path.join(_HERE, "inside", "__init__.py")
    spec = importlib.util.spec_from_file_location("_mlprobe_trial", path)
    assert spec and spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    package.start(os.environ["MLPROBE_TRIAL"])


if "MLPROBE_TRIAL" in os.environ and sys.version_info >= (3, 8):
    _start()

# Import the sitecustomize that this file hides. If there is none, `site` treats the ImportError as
# it would have without us: silently.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
