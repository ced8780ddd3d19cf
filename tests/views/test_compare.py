"""`mlprobe compare`."""

import json

import pytest

from benchmarks.generate import Job, generate
from mlprobe.compare.comparison import compare
from mlprobe.views import comparison as view
from tests.harness import mlprobe
from tests.views.samples import HOSTILE, SPELLED, summary_alone


def lasting(summary, seconds, **changes):
    """The same run, longer by serialization or shorter by it."""
    times_s = {key: share * 100 for key, share in summary["activities"].items()}
    times_s["serialization"] += seconds - 100
    activities = {key: time_s / seconds for key, time_s in times_s.items()}
    training = {"start_s": 5, "end_s": 5 + seconds}
    return (
        summary | {"training": training, "wall_s": seconds + 6, "activities": activities} | changes
    )


@pytest.fixture
def gate(analysis, tmp_path):
    """Compare two folders of saved summaries."""

    def gate(before, after, *options, **changes):
        for side, times_s in (("before", before), ("after", after)):
            for index, seconds in enumerate(times_s):
                (folder := tmp_path / side / str(index)).mkdir(parents=True)
                summary = lasting(
                    analysis.summary.as_dict(), seconds, **changes if side == "after" else {}
                )
                (folder / "summary.json").write_text(json.dumps(summary))
        return mlprobe("compare", "before", "after", *options, cwd=tmp_path)

    return gate


def test_it_names_the_activity_behind_a_change_in_folders_of_recordings(tmp_path, open_page):
    slower = Job().step_s | {"serialization": 0.6}
    for run in range(2):
        generate(tmp_path / "before" / str(run), Job(started_at=1e9 + 100 * run), 20)
        generate(tmp_path / "after", Job(step_s=slower, started_at=2e9 + 100 * run), 30)
    done = mlprobe("compare", "before", "after", "--json", "--html", "c.html", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert (result["outcome"], result["activity"], result["resource"]) == (
        *("slower", "serialization", "cpu"),
    )
    assert (result["before"]["times_s"], result["after"]["times_s"]) == ([20, 20], [30, 30])
    assert result["low"] < result["change"] == 0.5 < result["high"]
    page = open_page((tmp_path / "c.html").read_text())
    assert page.inner_text("h1") == result["headline"]
    assert "serialization" in page.locator("#activities tbody tr").first.inner_text()


@pytest.mark.parametrize(
    ("before", "after", "status", "said"),
    [
        ([100, 101, 99], [110, 111, 109], 1, "10.0% slower, and the limit is 5%"),
        ([100, 101, 99], [103, 104, 102], 0, "Serialization accounts for all of it"),
        ([100, 120, 95], [118, 100, 125], 0, "within noise"),
        ([120], [100], 0, "17% less time"),
    ],
)
def test_the_gate_fails_only_beyond_both_the_limit_and_noise(gate, before, after, status, said):
    done = gate(before, after, "--fail-if-slower", "5")
    assert done.returncode == status
    assert said in " ".join((done.stdout + done.stderr).replace("│", "").split())


def test_a_crashed_run_does_not_pass_the_gate_as_faster(gate):
    done = gate([100], [95], "--fail-if-slower", "5", exit_code=1)
    assert (done.returncode, "exit code 1" in done.stderr) == (2, True)


def test_bad_input_is_named(tmp_path, analysis):
    (tmp_path / "other.json").write_text('{"format": 1}')
    (tmp_path / "newer.json").write_text(json.dumps(analysis.summary.as_dict() | {"format": 99}))
    for arguments, cause in (
        (["other.json", "x"], "other.json is not an mlprobe summary"),
        (["newer.json", "x"], "upgrade"),
        (["x", "y", "--fail-if-slower", "nan"], "not a percentage"),
    ):
        done = mlprobe("compare", *arguments, cwd=tmp_path)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_an_older_summary_that_lacks_keys_and_activities_still_compares(analysis, tmp_path):
    now = lasting(analysis.summary.as_dict(), 100)
    older = {key: now[key] for key in ("format", "complete", "wall_s", "training")} | {
        "verdict": {"bottleneck": "cpu"},
        "activities": {"compute": 1.0},
    }
    (tmp_path / "older.json").write_text(json.dumps(older))
    (tmp_path / "now.json").write_text(json.dumps(lasting(now, 150)))
    done = mlprobe("compare", "--json", "older.json", "now.json", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (result["change"], result["activities"]["serialization"]["before_s"]) == (0.5, 0)


def test_summaries_without_an_end_compare_and_paths_stay_text(analysis, open_page):
    summary = summary_alone(analysis).summary
    result = compare([summary], [summary])
    assert (result["outcome"], result["activity"], result["after"]["wall_s"]) == (
        *("no_change", None, None),
    )
    page = open_page(view.render(result, {"before": HOSTILE, "after": "b"}))
    assert SPELLED in page.inner_text("#runs")
