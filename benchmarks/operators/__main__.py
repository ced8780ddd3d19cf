"""The ten largest operators and modules, against torch.profiler on the same steps.

    python -m benchmarks.operators [--seconds 20] [--budget PERCENT] [--threads 1] [JOB...]

Prints a row of CSV for each job. Errors are in points of the steps' time. `gpt2` needs
transformers, and `lora` peft and accelerate too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from mlprobe.analyzers.reduce.stacks import interpret
from mlprobe.recording.reader import read

JOBS = ("cnn", "lstm", "gru", "mlp", "encoder", "gpt2", "lora")
LARGEST = 10


def record(job, options):
    with tempfile.TemporaryDirectory() as folder:
        script, truth = Path(__file__).with_name("jobs.py").resolve(), Path(folder, "truth.json")
        run = [sys.executable, "-m", "mlprobe", "run", "--without", "report", "-o", "run"]
        run += ["--budget", options.budget, "--", "env", f"OMP_NUM_THREADS={options.threads}"]
        command = [*run, sys.executable, script, job, str(options.seconds), truth]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return read(next(Path(folder, "run").glob("*.mlprobe"))), json.loads(truth.read_text())


def seconds_by_inside(recording, truth):
    stacks, samples = interpret(recording), recording["stack_samples"]
    starts = samples.t_us / 1e6 + recording.header.started_at
    window = truth["start"], truth["end"]
    spans = (starts + samples.span_us / 1e6).clip(*window) - starts.clip(*window)
    seconds = Counter()
    for serial, span in spans[spans > 0].groupby(samples["stack"]).sum().items():
        if inside := stacks[serial].inside:
            seconds[inside] += span
    return seconds


def worst_error(ours, theirs, total_s, details):
    """Among the largest by either's count."""
    ours.pop(None, None)
    names = [name for side in (Counter(theirs), ours) for name, _ in side.most_common(LARGEST)]
    errors = []
    for name in dict.fromkeys(names):
        mine, true = (100 * side.get(name, 0) / total_s for side in (ours, theirs))
        errors.append(abs(mine - true))
        if details:
            print(f"  {true:5.1f} {mine:5.1f}  {name or '(the model)'}", file=sys.stderr)
    return max(errors)


def compare(job, options):
    recording, truth = record(job, options)
    operators, modules, checked, wrong = Counter(), Counter(), 0, 0
    for inside, span in seconds_by_inside(recording, truth).items():
        operators[inside.operator] += span
        # torch.profiler does not say whose gradient is accumulated.
        if inside.operator != "AccumulateGrad":
            modules[inside.module] += span
        # It lists neither the tensors within a list, nor those without dimensions.
        listed = truth["shapes"].get(inside.operator)
        if inside.shapes and listed and inside.operator not in ("cat", "stack", "lstm", "gru"):
            checked += 1
            if [list(shape) for shape in inside.shapes if shape] not in listed:
                wrong += 1
                print(f"  wrong shapes: {inside}", file=sys.stderr)
    if "torch::autograd::AccumulateGrad" in truth["operators"]:
        theirs = truth["operators"]
        theirs["AccumulateGrad"] = theirs.pop("torch::autograd::AccumulateGrad")
    total_s = truth["end"] - truth["start"]
    operator_error = worst_error(operators, truth["operators"], total_s, options.details)
    module_error = worst_error(modules, truth["modules"], total_s, options.details)
    windows = recording["stack_windows"]
    starts = windows.t_us / 1e6 + recording.header.started_at
    samples = windows.taken[starts.between(truth["start"], truth["end"])].sum()
    print(f"{job},{samples},{operator_error:.1f},{module_error:.1f},{checked},{wrong}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", default=JOBS)
parser.add_argument("--seconds", type=float, default=20)
parser.add_argument("--budget", default="0.5", help="as for mlprobe run")
parser.add_argument("--threads", type=int, default=1, help="of the job")
parser.add_argument("--details", action="store_true", help="torch.profiler's shares, then ours")
options = parser.parse_args()
print("job,samples,worst_operator_points,worst_module_points,shapes_checked,shapes_wrong")
for name in options.jobs:
    compare(name, options)
