import argparse
import json
from pathlib import Path

import pytest

from benchmarks.generate import Job, generate
from mlprobe.commands import predict as command
from mlprobe.errors import MlprobeError
from tests.harness import mlprobe

ERNEST = Path(__file__).parents[3] / "shared/public-data/ernest/rcv1-parsed.csv"
RUNS = "workers,fraction,seconds\n1,0.25,55\n2,0.25,31\n4,0.25,20\n2,0.5,56\n4,0.5,33\n"
MACHINES = "machine,cores,link,price\nsmall,2,1 Gbps,$0.10\nlarge,32,10 Gbps,$1.80\n"


@pytest.fixture
def predict(tmp_path, monkeypatch, capsys):
    """The command without a process of its own, which would take seconds to load."""
    monkeypatch.chdir(tmp_path)
    Path("runs.csv").write_text(RUNS)
    Path("machines.csv").write_text(MACHINES)

    def predict(*arguments):
        parser = argparse.ArgumentParser()
        command.configure(parser)
        assert command.execute(parser.parse_args(list(map(str, arguments)))) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return predict


@pytest.mark.skipif(not ERNEST.exists(), reason="needs the shared public data")
def test_ernests_example_gives_its_published_figures():
    done = mlprobe("predict", ERNEST, "--workers", "4,8,12,16,20,24,28", "--json")
    assert done.returncode == 0, done.stderr
    published = [44.6516, 25.4777, 19.3635, 16.4413, 14.7682, 13.7062, 12.9855]
    assert [
        (row["workers"], round(row["wall_s"], 4)) for row in json.loads(done.stdout)["predictions"]
    ] == list(zip(range(4, 29, 4), published, strict=True))


def test_recordings_are_fitted_part_by_part(predict):
    # A quarter of the data is 24 s of compute, and every worker adds 4 s of exchange.
    for nodes in (2, 3, 4):
        parts = {"compute": 24 / nodes, "parameter_exchange": 4 * (nodes - 1)}
        generate(Path(f"runs/{nodes}"), Job(nodes=nodes, step_s=parts), round(sum(parts.values())))
    answer = predict("runs@25%", "--workers", "6", "--json")
    parts_s = answer["predictions"][0]["parts_s"]
    assert (answer["model"], answer["scaling"]["part"]) == ("parts", "exchange")
    assert (parts_s["compute"], parts_s["exchange"]) == pytest.approx((16, 20), rel=0.25)
    assert "Add a run on another fraction" in answer["notes"][-1]


def test_one_recording_gets_advice_on_size(predict):
    generate(Path("run"), Job(), 10)
    cores, memory, bandwidth = predict("run", "--json")["size"]
    # One thread works for 40% of the time, in 1 GiB, and waits on a 1 Gbit/s link for the rest.
    assert (cores["available"], cores["enough"]) == (32, 2)
    assert cores["used"] == pytest.approx(0.4, abs=0.1)
    assert (memory["used"], memory["enough"]) == (2**30, 2**31)
    assert 0.2 < bandwidth["unused_share"] < 0.5
    assert bandwidth["used"] == pytest.approx(0.6 * 125e6, rel=0.2)
    assert "do not take a slower one" in bandwidth["message"]
    assert "2 cores would do" in " ".join(predict("run").replace("│", "").split())


def test_a_job_that_hardly_waits_is_told_that_a_slower_link_would_do(predict):
    generate(Path("run"), Job(step_s={"compute": 0.98, "parameter_exchange": 0.02}), 20)
    bandwidth = predict("run", "--json")["size"][2]
    assert bandwidth["unused_share"] > 0.9
    assert "Half the bandwidth would do" in bandwidth["message"]


def test_a_failed_run_says_nothing_of_the_whole_job(predict):
    generate(Path("run"), Job(), 3, exit_code=1)
    with pytest.raises(MlprobeError, match="ended with exit code 1"):
        predict("run")


def test_runs_that_name_no_machine_are_placed_and_the_answer_says_where(predict):
    limits = ["--machines", "machines.csv", "--deadline", "2min", "--json"]
    answer = predict("runs.csv", *limits)
    best = answer["search"]["ranking"][0]
    assert (best["machine"], best["workers"], best["meets"]) == ("small", 2, True)
    assert best["cost"] == pytest.approx(best["wall_s"] * 2 * 0.1 / 3600)
    assert "taken to be on small, the first listed" in answer["notes"][0]

    generate(Path("run"), Job(), 5)
    assert "on large, the nearest in cores" in predict("run", *limits)["notes"][0]
    answer = predict("run@SMALL", *limits)
    measured = [row for row in answer["search"]["ranking"] if row["measured"]]
    assert [(row["machine"], row["workers"]) for row in measured] == [("small", 2)]
    assert answer["notes"] == []


def test_without_runs_nothing_is_ranked_but_a_first_run_is_named(predict):
    search = predict("--machines", "machines.csv", "--budget", "5", "--json")["search"]
    assert search["ranking"] == []
    assert search["next"]["workers"] > 1


def test_a_machines_name_cannot_drive_the_terminal(predict):
    Path("machines.csv").write_text("machine,cores,link,price\n[red]x[/red]\x1b[2J,2,1,1\n")
    printed = predict("runs.csv", "--machines", "machines.csv")
    assert r"[red]x[/red]\x1b[2J" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "give a CSV file"),
        ("absent.csv", "cannot read absent.csv"),
        (".", "holds no recording"),
        (".@25", "like @0.25 or @25%"),
        ("runs.csv@0.5", "a table has columns for that"),
        ("runs.csv --deadline 60", "Add --machines"),
        ("runs.csv --machines runs.csv", "no column for machine"),
        ("runs.csv --machines machines.csv --budget 5EUR", "--budget is in €"),
    ],
)
def test_a_mistake_is_named(predict, arguments, cause):
    with pytest.raises(MlprobeError, match=cause):
        predict(*arguments.split())


@pytest.mark.parametrize(
    "option", ["--workers=0", "--workers=4,,8", "--workers=1-9999", "--deadline=-1", "--budget=nan"]
)
def test_a_bad_option_is_refused(predict, capsys, option):
    with pytest.raises(SystemExit):
        predict("runs.csv", option)
    assert f"argument {option.partition('=')[0]}:" in capsys.readouterr().err
