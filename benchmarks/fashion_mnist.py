"""Train the mlp task on Fashion-MNIST on every platform, and fail unless each passes 80%."""

import argparse
import json
import subprocess
import sys

from mlprobe.targets.platforms import PLATFORMS

REQUIRED_ACCURACY = 0.80
DEBIAN_DATA = "/usr/share/datasets/fashion-mnist"
# Few steps at a high rate, so that Spark's slowest mode also ends within a few minutes.
SGD = ["--rows", "20000", "--steps", "80", "--lr", "0.4"]
# An iteration of L-BFGS reads every row, so it gets fewer of both.
LBFGS = ["--rows", "6000", "--steps", "40"]


def main() -> int:
    runs = [f"{name}/{mode}" for name, platform in PLATFORMS.items() for mode in platform.modes]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=runs, help=f"any of: {', '.join(runs)}")
    parser.add_argument("--data", default=DEBIAN_DATA, help="default: %(default)s")
    args = parser.parse_args()

    print("| Platform | Mode | Accuracy | Loss | Training, s | Samples per second |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)
    passed = True
    for run in args.runs:
        platform, _, mode = run.partition("/")
        command = [sys.executable, "-m", "mlprobe", "train", platform, "--mode", mode]
        options = ["--task", "mlp", "--data", args.data, *(LBFGS if mode == "mllib" else SGD)]
        done = subprocess.run([*command, *options], stdout=subprocess.PIPE)
        if done.returncode:
            print(f"| `{platform}` | `{mode}` | failed | | | |", flush=True)
            passed = False
            continue
        result = json.loads(done.stdout.splitlines()[-1])
        passed &= result["accuracy"] > REQUIRED_ACCURACY
        print(
            f"| `{platform}` | `{mode}` | {result['accuracy']:.1%} | {result['loss']:.4f} "
            f"| {result['train_s']:.1f} | {result['samples_per_s']:,.0f} |",
            flush=True,
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
