"""A network and CPU profiler for training runs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlprobe.api import MlprobeError, Profile, load

__version__ = "0.1.0"
__all__ = ["MlprobeError", "Profile", "load"]


def __getattr__(name: str) -> object:
    """The API needs pandas, which the wrapper and the agent must not pay for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mlprobe import api

    return getattr(api, name)
