"""Keeps the job's PYTHONPATH, and Python's other variables, away from our own interpreters.

The variables stay in the environment, for the job. This module is imported while they are still in
force, so it imports only what Python has already loaded.
"""

import os
import site
import sys

# These are as right for us as for the job.
_HARMLESS = (
    *("PYTHONUNBUFFERED", "PYTHONIOENCODING", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"),
    *("PYTHONHASHSEED", "PYTHONNOUSERSITE", "PYTHONUSERBASE"),
)


def command() -> list[str]:
    """Starts a Python for our own code."""
    return [sys.executable, *_options(), "-P"]


def restart_if_steered() -> None:
    """Run our own command again from the top, if the job's variables have reached this process."""
    arguments = sys.argv[1:]
    is_our_command = arguments and sys.orig_argv[-len(arguments) :] == arguments
    if is_our_command and os.name == "posix" and not sys.flags.ignore_environment:
        options = _options()
        if "-E" in options:
            again = [sys.executable, *options, *sys.orig_argv[1:]]
            try:
                os.execve(sys.executable, again, original_environment())
            except OSError:
                return


def spare_bytecode() -> None:
    """Under `ulimit -f`, Python before 3.12.8 writes cut .pyc files, which break later imports."""
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
            sys.dont_write_bytecode = True


def original_environment() -> dict[str, str]:
    """The environment as we were given it: in the C locale, Python adds LC_CTYPE to its own."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = file.read().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def _options() -> list[str]:
    steered = any(
        value and name.startswith("PYTHON") and name not in _HARMLESS
        for name, value in os.environ.items()
    )
    options = ["-B"] * sys.dont_write_bytecode + ["-s"] * sys.flags.no_user_site
    if steered and not _is_installed_by_pythonpath():
        # The package's __init__ knows the last of these.
        options += ["-E", f"-Xutf8={sys.flags.utf8_mode}", "-Xmlprobe"]
    return options


def _is_installed_by_pythonpath() -> bool:
    """As by `pip install --target`, Spack or a module system. Then the variable is ours too."""
    home = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    usual = [*site.getsitepackages(), site.getusersitepackages()]
    return home in {*map(os.path.realpath, named)} - {*map(os.path.realpath, usual)}
