"""`mlprobe export`."""

import argparse
from pathlib import Path

from mlprobe.analyzers.inputs import analyze_paths, home_of
from mlprobe.errors import printable, say
from mlprobe.views import parquet, perfetto

_FORMATS = {
    "perfetto": (perfetto.write_trace, "trace.json"),
    "parquet": (parquet.write_tables, "tables"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", required=True, choices=_FORMATS, help="the format")
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="whatever `mlprobe report` takes"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="PATH",
        help="the trace's file or the tables' folder (default: trace.json or tables/, beside"
        " the report)",
    )


def execute(args: argparse.Namespace) -> int:
    write, name = _FORMATS[args.to]
    if args.to == "parquet":
        parquet.require_pyarrow()  # before an analysis that may take minutes
    analysis = analyze_paths(args.paths)
    for note in analysis.notes:
        say(note)
    output = args.output or home_of(args.paths[0]) / name
    write(analysis, output)
    print(printable(str(output)))
    return 0
