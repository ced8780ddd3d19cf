"""The `mlprobe` command. Only the chosen verb's module is imported, so that jobs start promptly."""

import os
import sys

from mlprobe import __version__, interpreter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_GROUPS = {
    "Everyday commands": {
        "run": "profile a command, and say what holds it back",
        "try": "measure what each remedy really buys, in brief runs",
        "report": "analyse a run, a trace or a log, and write its report",
        "compare": "say what changed between two runs, and where",
    },
    "While a job runs": {
        "attach": "profile a job that is already running",
        "top": "follow a run as it goes",
    },
    "Setting up": {
        "doctor": "show what can be seen on this machine, and how to see the rest",
        "demo": "profile one trainer on a fast and on a slow link",
        "export": "write a run for Perfetto, speedscope, TensorBoard, MLflow or Parquet",
    },
    "Planning a cluster": {
        "predict": "predict other cluster sizes, and say what to rent",
        "lab": "run a command on emulated nodes, behind a link of a given speed",
        "train": "run a bundled reference trainer",
        "study": "compare the platforms across tasks, link speeds and workers",
    },
}
VERBS = {verb: purpose for verbs in _GROUPS.values() for verb, purpose in verbs.items()}


def _listing() -> str:
    """argparse cannot put its commands in groups."""
    parts = ["Find out what holds a training job back:\n\n  mlprobe run -- python train.py"]
    for title, verbs in _GROUPS.items():
        rows = (f"  {verb:9}{purpose}" for verb, purpose in verbs.items())
        parts.append("\n".join([f"{title}:", *rows]))
    return "\n\n".join([*parts, "`mlprobe COMMAND --help` gives a command's options."])


def _dispatch() -> int:
    try:
        execute = _parse()
    except (ImportError, MemoryError, OSError):
        if sys.argv[1:2] == ["run"] and "--" in sys.argv[:-1]:
            _run_regardless(sys.argv[sys.argv.index("--") + 1 :])
        raise
    return execute()


def _run_regardless(command: list[str]) -> None:
    """For when not even the parser can be loaded, as under a `ulimit -v` of under 20 MB."""
    import signal

    from mlprobe.errors import say

    say("it cannot load its own code (see `ulimit -v`). The job runs unrecorded.")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, interpreter.original_environment())


def _parse() -> "Callable[[], int]":
    import argparse
    import importlib

    parser = argparse.ArgumentParser(
        prog="mlprobe",
        usage="%(prog)s COMMAND [OPTIONS]",
        description=_listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mlprobe {__version__}")
    verbs = parser.add_subparsers(
        prog="mlprobe", dest="verb", metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    for verb, purpose in VERBS.items():
        subparser = verbs.add_parser(
            verb,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            allow_abbrev=False,
        )
        if sys.argv[1:2] == [verb]:
            command = importlib.import_module(f"mlprobe.commands.{verb}")
            command.configure(subparser)
    args = parser.parse_args()
    if not sys.stdout and args.verb not in ("run", "lab", "attach", "train"):
        parser.exit(2, "mlprobe: standard output is closed. Send it to /dev/null instead.\n")
    return lambda: command.execute(args)


def main() -> None:
    # Until these have run, an import could find a namesake on the job's PYTHONPATH.
    interpreter.restart_if_steered()
    interpreter.spare_bytecode()
    if sys.argv[1:2] in (["run"], ["attach"], ["lab"]):
        interpreter.take_our_name()
    if sys.argv[1:2] in (["report"], ["compare"], ["export"], ["predict"]):
        interpreter.collect_seldom()
    import signal

    from mlprobe.errors import MlprobeError, cause_of, say

    try:
        status = _dispatch()
        if sys.stdout:
            sys.stdout.flush()
    except MlprobeError as error:
        say(*str(error).split("\n"))
        status = 2
    except ModuleNotFoundError as error:
        from mlprobe.packages import why_missing

        if not (why := why_missing(error, f"`mlprobe {sys.argv[1]}`")):
            raise
        say(*why.split("\n"))
        status = 2
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        sys.stdout = None  # or the interpreter reports the broken pipe again as it exits
        status = 128 + signal.SIGPIPE
    except (OSError, MemoryError) as error:
        if _output_is_refused():
            sys.stdout = None
            say(f"cannot write to standard output: {getattr(error, 'strerror', 'no memory')}.")
        else:
            say(f"{cause_of(error)}.")
        status = 2
    sys.exit(status)


def _output_is_refused() -> bool:
    try:
        if sys.stdout:
            sys.stdout.flush()
            os.write(1, b"")
    except OSError:
        return True
    return False
