"""`mlprobe train`: run a bundled reference trainer."""

import argparse
import contextlib
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlprobe.errors import MlprobeError
from mlprobe.targets import idx
from mlprobe.targets.launch import job
from mlprobe.targets.launch.rendezvous import World
from mlprobe.targets.platforms import PLATFORMS, STEPS
from mlprobe.targets.work import SYNTHETIC_CLASSES, Work

LOCAL_WORKERS = 2
MAX_WORKERS = 256
SYNTHETIC_ROWS = 20_000
SYNTHETIC_FEATURES = 784
HIDDEN_WIDTH = 128


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The last line on standard output is the result, as JSON. To train across hosts, run the "
        "same command on each, with RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set, as "
        "`mlprobe lab` does."
    )
    modes = "; ".join(
        f"{name}: {', '.join(platform.modes)}"
        for name, platform in PLATFORMS.items()
        if len(platform.modes) > 1
    )
    add = parser.add_argument
    add("platform", choices=PLATFORMS, help="pmls is our own implementation of PMLS's design")
    add(
        "--task",
        choices=["logreg", "mlp"],
        default="logreg",
        help="binary logistic regression (the default), or image classification",
    )
    add("--mode", help=f"{modes} (default: the first)")

    def count(flag: str, purpose: str, low: int = 1, high: int = 2**31 - 1, **more: Any) -> None:
        add(flag, type=_whole_number(low, high), metavar="N", help=purpose, **more)

    count("--workers", f"default: one per node, or {LOCAL_WORKERS} on one", high=MAX_WORKERS)
    count("--staleness", "pmls: steps a worker may run ahead (default: 0, bulk-synchronous)", low=0)
    count("--steps", f"steps of SGD (default: {STEPS}; on spark 30, or 10 for mllib)")
    count("--batch", "rows per worker and step (default: %(default)s)", default=500)
    count("--hidden-layers", "mlp: 0, 1 or 2 (default: 1)", low=0, high=2)
    count("--hidden-width", f"mlp: units in each hidden layer (default: {HIDDEN_WIDTH})")
    count("--rows", f"training rows (default: {SYNTHETIC_ROWS}, or all of --data)")
    count("--features", f"columns of the synthetic data (default: {SYNTHETIC_FEATURES})")
    count("--seed", "decides the data and the first weights (default: 0)", low=0, default=0)
    add("--lr", type=_learning_rate, default=0.1, help="learning rate (default: %(default)s)")
    add(
        "--target-accuracy",
        type=_share,
        metavar="SHARE",
        help="also say when this held-out accuracy was first reached, like 0.9",
    )
    add(
        "--straggler",
        choices=["fixed", "random"],
        help="pmls: make a worker three times as slow: always the last, or a random one each step",
    )
    add(
        "--data",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="MNIST-format IDX files, gzipped or not, or their folder (default: synthetic data)",
    )


def execute(args: argparse.Namespace) -> int:
    world = World.from_environment(os.environ)
    result = job.run(work_from(args, world.size), world)
    if result is not None:
        print(json.dumps(result), flush=True)
    return 0


def work_from(args: argparse.Namespace, nodes: int) -> Work:
    """Fill in the defaults, and refuse a flag that would have no effect."""
    platform = PLATFORMS[args.platform]
    mode = next(iter(platform.modes)) if args.mode is None else args.mode
    if mode not in platform.modes:
        modes = ", ".join(platform.modes)
        raise MlprobeError(f"{args.platform} has no mode {mode!r}. Choose from: {modes}.")
    for flag in ("staleness", "straggler"):
        if getattr(args, flag) is not None and args.platform != "pmls":
            raise MlprobeError(f"--{flag} applies to pmls, not to {args.platform}.")
    if args.target_accuracy and mode in ("async", "mllib"):
        raise MlprobeError(f"--target-accuracy cannot follow the model in mode {mode}.")
    if args.task == "logreg" and (args.hidden_layers or args.hidden_width):
        raise MlprobeError("logreg has no hidden layers. Add --task mlp.")
    if args.data and args.features:
        raise MlprobeError("--features sizes the synthetic data. Leave it out with --data.")

    if args.data:
        source = idx.survey(args.data)
        if (args.rows or 0) > source.rows:
            raise MlprobeError(f"--rows is {args.rows}, but --data has {source.rows} to train on.")
    else:
        source = idx.Survey([], SYNTHETIC_ROWS, SYNTHETIC_FEATURES, SYNTHETIC_CLASSES)
    rows = args.rows or source.rows
    workers = args.workers or (nodes if nodes > 1 else LOCAL_WORKERS)
    if rows < workers:
        raise MlprobeError(f"too few training rows ({rows}) to share among {workers} workers.")
    hidden_layers = int(args.task == "mlp") if args.hidden_layers is None else args.hidden_layers
    return Work(
        platform=args.platform,
        task=args.task,
        mode=mode,
        workers=workers,
        steps=args.steps or platform.modes[mode],
        batch=args.batch,
        hidden_layers=hidden_layers,
        hidden_width=args.hidden_width or HIDDEN_WIDTH,
        rows=rows,
        features=args.features or source.features,
        classes=2 if args.task == "logreg" else source.classes,
        lr=args.lr,
        seed=args.seed,
        staleness=args.staleness or 0,
        files=source.files,
        target_accuracy=args.target_accuracy,
        straggler=args.straggler,
    )


def _whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if low <= int(text) <= high:
                return int(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")

    return parse


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a share above 0 and up to 1, like 0.9")


def _learning_rate(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
