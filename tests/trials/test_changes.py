"""The hook does what each remedy's code says, and tells where, or that it could not."""

import json
import re
import sys
from pathlib import Path

import pytest

from mlprobe.analyzers import platforms
from mlprobe.analyzers.findings.evidence import places
from mlprobe.analyzers.findings.to_try import candidate_of
from mlprobe.analyzers.inputs import analyze_cut_short, analyze_paths
from mlprobe.analyzers.platforms.remedy import Job, Owner
from mlprobe.trials.outcome import to_paste
from mlprobe.trials.variant import Failure, Variant
from mlprobe.trials.window import Window
from mlprobe.views.terminal.verdict_panel import trial_offer
from tests.harness import require_module

JOBS = Path(__file__).with_name("jobs")
ROOT = Path(__file__).parents[2]


def candidate(remedy_id, platform="torch", owners=(), **values):
    forms = platforms.all_remedies()
    remedy = next(r for name, r in forms if r.id == remedy_id and name == platform)
    values |= places(None)
    return candidate_of(remedy, remedy.write(Job(model="net", owners=owners), values)[1], values)


def line_of(text):
    lines = (JOBS / "settings.py").read_text().splitlines()
    return f"settings.py:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def test_every_way_of_applying_a_remedy_takes_hold_at_the_users_line(bench_for):
    require_module("torch")
    changes = {
        candidate("more_loaders", count=1): line_of("DataLoader("),
        candidate("mixed_precision"): line_of("net(x)"),
        candidate("set_threads", count=3): line_of("net(x)"),
        candidate("no_anomaly_detection"): line_of("set_detect_anomaly"),
        candidate("remove_collect", "general"): line_of("gc.collect"),
        candidate("set_threads", "general", count=5): "export OMP_NUM_THREADS=5",
    }
    bench = bench_for([sys.executable, str(JOBS / "settings.py")], Window("backward pass", 1, 4))
    run = bench.measure(Variant(tuple(changes)), 200)
    assert run.step_s, run.reason
    (log,) = bench.folder.glob("runs/*/output.log")
    assert json.loads(re.search(r"{.*}", log.read_text())[0]) == {
        "workers": 1,
        "forward": "torch.bfloat16",
        "autocast_in_loss": True,
        "autocast_after": False,
        "threads": 3,
        "anomaly": False,
        "collections": 0,
        "variable": "5",
    }
    for change, place in changes.items():
        assert place in to_paste(change, run)


def test_whole_batches_are_given_only_to_the_loader_that_they_were_written_for(bench_for):
    require_module("torch")
    settings = {"batch_size": 8, "sampler": "RandomSampler", "drop_last": False}
    change = candidate("whole_batches", "torch_tuning", (Owner("DataLoader", settings),))
    bench = bench_for([sys.executable, str(JOBS / "loaders.py")], Window("marked step", 1, 4))
    run = bench.measure(Variant((change,)), 200)
    assert run.step_s, run.reason
    (log,) = bench.folder.glob("runs/*/output.log")
    assert "sizes [None, 8, 16, 8] rows 8" in log.read_text()
    assert to_paste(change, run).startswith("# `dataset` stands for")
    assert run.places[change] == ["loaders.py:17"]


def accumulated(bench_for, *passes):
    require_module("torch")
    command = [sys.executable, str(JOBS / "accumulates.py"), *map(str, passes)]
    bench = bench_for(command, Window("optimizer step", 1, 4))
    run = bench.measure(Variant((candidate("no_sync"),)), 200)
    (log,) = bench.folder.glob("runs/*/output.log")
    return run, log.read_text()


def test_no_sync_exchanges_once_in_each_step_after_the_first(bench_for):
    run, output = accumulated(bench_for, 3, 3, 3, 3, 3)
    assert run.step_s, run.reason
    assert "exchanges [3, 1, 1]" in output


def test_no_sync_gets_no_time_where_a_step_ends_before_its_exchange(bench_for):
    run, _ = accumulated(bench_for, 3, 3, 2, 3, 3)
    assert run.failure is Failure.NOT_APPLIED and "which pass is last" in run.reason


@pytest.mark.parametrize(
    ("change", "before", "said"),
    [
        (("set_threads", "general"), "export OMP_NUM_THREADS=2", "sets OMP_NUM_THREADS itself"),
        (("more_loaders", "torch"), "true", "no place for it"),
    ],
)
def test_a_change_that_does_not_take_hold_gets_no_time(bench_for, change, before, said):
    command = ["sh", "-c", f"{before}; {sys.executable} {JOBS / 'paced.py'} 0.001"]
    bench = bench_for(command, Window("marked step", 1, 4))
    run = bench.measure(Variant((candidate(*change, count=5),)), 200)
    assert (run.failure, run.step_s) == (Failure.NOT_APPLIED, None)
    assert said in run.reason


def test_what_a_finding_advises_comes_first_and_compiling_last():
    to_try = analyze_paths([ROOT / "tests/corpus/recordings/anomaly_mode"]).to_try
    assert (to_try[0].remedy, to_try[-1].remedy) == ("no_anomaly_detection", "compile_step")
    assert "no_anomaly_detection" in trial_offer(to_try).plain


def test_a_run_that_a_trial_has_cut_short_did_not_fail():
    killed = ROOT / "tests/corpus/recordings/hang_missing_rank"
    assert "Failed" in analyze_paths([killed]).summary.verdict.headline
    assert "Failed" not in analyze_cut_short(killed).summary.verdict.headline


def test_the_manual_lists_the_remedies_that_a_trial_can_apply():
    table = (ROOT / "docs/try.md").read_text().split("| Part | Remedies |")[1].split("\n\n")[0]
    listed = set(re.findall(r"`(\w+)`", table))
    assert listed == {remedy.id for _, remedy in platforms.all_remedies() if remedy.trial}
