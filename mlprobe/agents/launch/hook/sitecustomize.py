"""Lets mlprobe's stack sampler read this process under Yama's ptrace_scope=1.

This runs inside the job, on whatever Python the job uses. It must never raise or print, and
Python 2 must be able to parse it.
"""

import os
import sys


def _grant():  # type: () -> None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    arguments = [ctypes.c_ulong(n) for n in (int(os.environ["MLPROBE_AGENT_PID"]), 0, 0, 0)]

    def set_ptracer():  # type: () -> None
        prctl(0x59616D61, *arguments)

    set_ptracer()
    os.register_at_fork(after_in_child=set_ptracer)  # forks do not inherit the grant


try:  # noqa: SIM105 (contextlib would be one more import in the job)
    _grant()
except Exception:
    pass

# Step aside and import the sitecustomize that this file hides. If there is none, `site` treats the
# ImportError as it would have without us: silently.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
