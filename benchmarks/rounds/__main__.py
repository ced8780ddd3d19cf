"""Scores the first advice on a round of jobs, by applying it.

    python -m benchmarks.rounds profile 7 FOLDER   # prints each job's first advice
    python -m benchmarks.rounds score 7 FOLDER     # applies it, as applied/round_7.toml says
    python -m benchmarks.rounds peers 7 FOLDER     # what TraceML and torch.profiler say

Other people's programs are not kept here. `--fetched DIR` names a folder with one folder for each.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from benchmarks.overhead import launch

HERE = Path(__file__).parent.resolve()
MLPROBE = [sys.executable, "-P", "-m", "mlprobe"]
RESULT = re.compile(r"train_s=([\d.]+) loss=(\S+)")
# Advice is right if it gives this much of the known fix's saving, with a loss no worse than this.
ENOUGH_SAVED, WORST_LOSS = 0.5, 1.1
LONGEST_S = 60


def copy_of(name, fetched, folder):
    """A folder of the job's own, or None if the job is not here."""
    shutil.rmtree(folder, ignore_errors=True)
    if (script := HERE / "jobs" / f"{name}.py").exists():
        folder.mkdir(parents=True)
        shutil.copy(script, folder)
    elif fetched and (fetched / name).exists():
        shutil.copytree(fetched / name, folder)
    return folder if folder.exists() else None


def output_of(words, folder):
    try:
        launch.start(words, folder).wait(LONGEST_S)
    except subprocess.TimeoutExpired:
        pass
    finally:
        launch.end_all()
    return (folder / "log").read_text()


def trained(words, folder, lab, is_profiled=False):
    """The job's own figures for its training time and its loss."""
    wrapper = ["lab", *shlex.split(lab)] if lab else ["run"]
    options = ["-o", folder.parent / "run"] if is_profiled else ["--without", "report"]
    prefix = [*MLPROBE, *wrapper, *options, "--"] if lab or is_profiled else []
    if not (found := RESULT.search(output := output_of([*prefix, *words], folder))):
        raise RuntimeError(output[-1500:])
    return float(found[1]), float(found[2])


def profile(name, answer, place, args):
    if not (folder := copy_of(name, args.fetched, place / "job")):
        return
    words, lab = [sys.executable, f"{name}.py"], answer.get("lab")
    times = {"slow": trained(words, folder, lab, is_profiled=True)}
    if "healthy" not in answer["kinds"]:
        times["fixed"] = trained([*words, "--fixed"], folder, lab)
    (place / "times.json").write_text(json.dumps(times))
    summary = json.loads((place / "run/summary.json").read_text())
    verdict, kinds = summary["verdict"], [finding["kind"] for finding in summary["findings"]]
    print(f"{name}: {times}, {verdict['confidence']} confidence, {kinds}")
    print(*filter(None, (verdict[key] for key in ("headline", "advice", "change"))), sep="\n")
    print(flush=True)


def score(name, answer, place, args):
    """`edits` are pairs of old and new text, `env` is set for the job, and `lab` is its link."""
    tables = [HERE / "applied" / f"round_{args.round}.toml"]
    tables += [args.fetched / name / "applied.toml"] if args.fetched else []
    applied = {}
    for table in filter(Path.exists, tables):
        applied |= tomllib.loads(table.read_text())
    if not (change := applied.get(name)):
        return
    folder = copy_of(name, args.fetched, place / "advised")
    slow_s, slow_loss = trained([sys.executable, f"{name}.py"], folder, answer.get("lab"))
    script = folder / change.get("file", f"{name}.py")
    for old, new in change.get("edits", ()):
        if old not in (text := script.read_text()):
            sys.exit(f"{script} does not have {old!r}")
        script.write_text(text.replace(old, new))
    words = ["env", *change.get("env", ()), sys.executable, f"{name}.py"]
    advised_s, loss = trained(words, folder, change.get("lab", answer.get("lab")))
    fixed_s, fixed_loss = json.loads((place / "times.json").read_text())["fixed"]
    learns = loss <= max(slow_loss, fixed_loss) + (WORST_LOSS - 1) * abs(slow_loss)
    is_right = learns and slow_s - advised_s >= ENOUGH_SAVED * (slow_s - fixed_s)
    figures = [f"{1 - seconds / slow_s:.2f}" for seconds in (fixed_s, advised_s)]
    print(name, "right" if is_right else "wrong", *figures, slow_loss, loss, sep=",", flush=True)


def peers(name, answer, place, args):
    folder = copy_of(name, args.fetched, place / "peers")
    if "healthy" in answer["kinds"] or not folder:
        return
    if "torch" not in "".join(map(Path.read_text, folder.rglob("*.py"))):
        return
    runner, script = HERE / "under_peers.py", f"{name}.py"
    lab = []
    if "lab" in answer:  # TraceML's launcher wrote no summary on emulated nodes
        lab = [*MLPROBE, "lab", *shlex.split(answer["lab"]), "--without", "report", "--"]
    else:
        output_of(["traceml", "run", runner, "--args", "TraceML", script], folder)
    summaries = [path.read_text() for path in folder.rglob("final_summary.txt")]
    diagnosis = re.search(r"Verdict: *([A-Z][A-Z -]*[A-Z])", "".join(summaries))
    output = output_of([*lab, sys.executable, runner, "torch.profiler", script], folder)
    slowest = re.search(r"Slowest: (.*)", output)
    print(name, *(found[1] if found else "" for found in (diagnosis, slowest)), sep=",", flush=True)


def main():
    actions = {action.__name__: action for action in (profile, score, peers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=actions)
    parser.add_argument("round", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fetched", type=Path, metavar="DIR")
    parser.add_argument("--only", nargs="+", metavar="JOB")
    args = parser.parse_args()
    answers = tomllib.loads((HERE / "answers" / f"round_{args.round}.toml").read_text())
    for name, answer in answers.items():
        if not args.only or name in args.only:
            try:
                actions[args.action](name, answer, args.folder.resolve() / name, args)
            except RuntimeError as error:
                print(f"{name} failed:\n{error}")


main()
