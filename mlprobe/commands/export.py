"""`mlprobe export`."""

import argparse
import os
from importlib.resources import files
from pathlib import Path

from mlprobe.analyzers.inputs import analyze_paths, home_of
from mlprobe.errors import MlprobeError, printable, say
from mlprobe.packages import require_extra
from mlprobe.views.exports import mlflow, parquet, perfetto, speedscope
from mlprobe.views.files import write_own

# Where each format goes, beside the report. MLflow has a default of its own.
_NAMES = {
    "perfetto": "trace.json",
    "speedscope": "speedscope.json",
    "tensorboard": "tensorboard",
    "parquet": "tables",
}
_DASHBOARD = "mlprobe-grafana.json"
_EXTRAS = {"parquet": "pyarrow", "tensorboard": "tensorboard", "mlflow": "mlflow"}
_ONLY_FOR = {
    "first_step": ("tensorboard", "mlflow"),
    "run_id": ("mlflow",),
    "with_trace": ("perfetto",),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        required=True,
        choices=[*_NAMES, "mlflow", "grafana"],
        help="the format. grafana is the dashboard for `run --prometheus`, and takes no PATH",
    )
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="whatever `mlprobe report` takes"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="the file or folder, such as your own TensorBoard log folder (default: beside the"
        " report). For MLflow, the tracking URI (default: MLflow's own)",
    )
    parser.add_argument(
        "--run-id",
        metavar="ID",
        help="the MLflow run to add to (default: MLFLOW_RUN_ID, or else a new run)",
    )
    parser.add_argument(
        "--first-step",
        type=int,
        metavar="N",
        help="the number that your own curves give the loop's first step (default: 0)",
    )
    parser.add_argument(
        "--with-trace",
        type=Path,
        action="append",
        metavar="FILE",
        help="put this trace, such as PyTorch profiler's, on the same Perfetto timeline",
    )


def _check(args: argparse.Namespace) -> None:
    """Before an analysis that may take minutes."""
    for option, formats in _ONLY_FOR.items():
        if getattr(args, option) is not None and args.to not in formats:
            raise MlprobeError(f"--{option.replace('_', '-')} is for --to {' or '.join(formats)}.")
    if args.to == "grafana" and args.paths:
        raise MlprobeError("the dashboard is the same for every run. Give no PATH.")
    if args.to != "grafana" and not args.paths:
        raise MlprobeError(f"name the run to export: mlprobe export --to {args.to} PATH")
    if args.to != "mlflow" and "://" in (args.output or ""):
        raise MlprobeError(f"-o {args.output} is no local path. Write to one, and copy it there.")
    if not 0 <= (args.first_step or 0) < 2**62:
        raise MlprobeError(f"--first-step must be a step's number, not {args.first_step}.")
    if args.to in _EXTRAS:
        require_extra(args.to, _EXTRAS[args.to], f"--to {args.to}")


def execute(args: argparse.Namespace) -> int:
    _check(args)
    print(printable(str(_write_dashboard(args) if args.to == "grafana" else _write_run(args))))
    return 0


def _write_dashboard(args: argparse.Namespace) -> Path:
    output = Path(args.output or _DASHBOARD)
    content = files("mlprobe.views").joinpath("assets", _DASHBOARD).read_bytes()
    # A dashboard that the user has edited is theirs.
    return write_own(output, content, lambda path: path.read_bytes() == content, bool(args.output))


def _write_run(args: argparse.Namespace) -> Path | str:
    other = perfetto.read_other(args.with_trace or [])
    analysis, first_step = analyze_paths(args.paths), args.first_step or 0
    for note in analysis.notes:
        say(note)
    if args.to == "mlflow":
        run_id = args.run_id or os.environ.get("MLFLOW_RUN_ID")
        return mlflow.log_run(analysis, args.output, run_id, first_step)
    output = Path(args.output or home_of(args.paths[0]) / _NAMES[args.to])
    if args.to == "perfetto":
        if analysis.summary.trace and not args.output:  # PyTorch's own is often trace.json too
            output = output.with_stem("mlprobe-trace")
        return perfetto.write_trace(analysis, output, other, named=bool(args.output))
    if args.to == "speedscope":
        return speedscope.write_profiles(analysis, output, named=bool(args.output))
    if args.to == "parquet":
        parquet.write_tables(analysis, output)
    else:
        from mlprobe.views.exports import tensorboard

        tensorboard.write_events(analysis, output, first_step)
    return output
