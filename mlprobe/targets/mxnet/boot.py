"""The script that MXNet's interpreter runs. Its argument names a module to run."""

import importlib.util
import runpy
import sys
from pathlib import Path

import numpy as np

# Names that MXNet reads as it loads, and that NumPy has since removed.
REMOVED_FROM_NUMPY = {
    "bool": bool,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "PINF": np.inf,
    "NINF": -np.inf,
    "Inf": np.inf,
    "NAN": np.nan,
    "NaN": np.nan,
    "alltrue": np.all,
    "sometrue": np.any,
    "product": np.prod,
    "round_": np.round,
    # These have no successor in NumPy. MXNet only re-exports them.
    **dict.fromkeys(["mirr", "msort", "npv", "pmt", "ppmt", "pv", "rate"]),
}


def import_mlprobe() -> None:
    """By its location: the folder around it also holds a NumPy that MXNet must not see."""
    spec = importlib.util.spec_from_file_location(
        "mlprobe", Path(__file__).parents[2] / "__init__.py"
    )
    assert spec and spec.loader
    sys.modules["mlprobe"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mlprobe"])


if __name__ == "__main__":
    for name, value in REMOVED_FROM_NUMPY.items():
        vars(np).setdefault(name, value)
    import_mlprobe()
    runpy.run_module(sys.argv[1], run_name="__main__")
