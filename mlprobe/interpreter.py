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
_AS_OPTIONS = {"PYTHONDONTWRITEBYTECODE": "-B", "PYTHONNOUSERSITE": "-s", "PYTHONUNBUFFERED": "-u"}
_PASSED_ON = "MLPROBE_ENVIRON_"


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


def start_from_launcher() -> None:
    """Undo what the `mlprobe` script's shell did to the environment, and run the command."""
    entries: list[str] = []
    while (entry := os.environ.get(f"{_PASSED_ON}{len(entries)}")) is not None:
        entries.append(entry)
    environment = _parsed(entries) if entries else dict(os.environ)
    # This Python was told to ignore the variables, and the next must heed the harmless ones.
    options = [option for name, option in _AS_OPTIONS.items() if os.environ.get(name)]
    again = [*command(), *options, "-m", "mlprobe", *sys.argv[1:]]
    os.execve(sys.executable, again, environment)


def take_our_name() -> None:
    """So that `pkill mlprobe` finds us, and a job's `pkill python` does not."""
    try:
        with open("/proc/self/comm", "w") as name:
            name.write("mlprobe")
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
    return _parsed([os.fsdecode(entry) for entry in entries])


def _parsed(entries: list[str]) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def _options() -> list[str]:
    steered = any(
        value and name.startswith("PYTHON") and name not in _HARMLESS
        for name, value in os.environ.items()
    )
    options = []
    if sys.dont_write_bytecode:
        options.append("-B")
    if sys.flags.no_user_site:
        options.append("-s")
    if steered and not _is_installed_by_pythonpath():
        # The package's __init__ knows the last of these.
        utf8 = int(sys.flags.utf8_mode or os.environ.get("PYTHONUTF8") == "1")
        options += ["-E", f"-Xutf8={utf8}", "-Xmlprobe"]
    return options


def _is_installed_by_pythonpath() -> bool:
    """As by `pip install --target`, Spack or a module system. Then the variable is ours too."""
    home = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    usual = [*site.getsitepackages(), site.getusersitepackages()]
    return home in {*map(os.path.realpath, named)} - {*map(os.path.realpath, usual)}


def collect_seldom() -> None:
    """An analysis loads and makes millions of objects that it keeps, and hardly any cycles."""
    import atexit
    import gc

    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or Python goes through them all once more as it exits
