"""What to say when a package is missing: on a node that only records, or without an extra."""

import importlib.util

from mlprobe.errors import MlprobeError

# The dependencies that requirements-agent.txt leaves out, as they are imported.
FOR_REPORTS = ("numpy", "pandas", "scipy", "rich", "jinja2")
NOT_FOR_RECORDING = (*FOR_REPORTS, "ftfy", "markdown_it", "scapy", "zmq")
FULL_INSTALL = "run `pip install .` in mlprobe's clone"


def only_records() -> bool:
    return not all(map(importlib.util.find_spec, FOR_REPORTS))


def why_missing(error: ModuleNotFoundError, needer: str) -> str | None:
    """The message, if a record-only install is the cause."""
    if (name := (error.name or "").partition(".")[0]) not in NOT_FOR_RECORDING:
        return None
    return (
        f"{needer} needs {name}, which is missing: this install only records.\n"
        f"Use a machine with the full install, or {FULL_INSTALL}."
    )


def require_extra(extra: str, module: str, doing: str) -> None:
    if not importlib.util.find_spec(module):
        raise MlprobeError(
            f"{doing} needs {module}. Run `pip install '.[{extra}]'` in mlprobe's clone."
        )
