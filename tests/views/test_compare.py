"""`mlprobe compare`."""

import json

import msgspec
import pytest

from benchmarks.generate import Job, generate
from mlprobe.compare.comparison import compare
from mlprobe.errors import MlprobeError
from mlprobe.views import comparison as view
from tests.harness import mlprobe
from tests.views.samples import HOSTILE, SPELLED, changed, summary_alone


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


def stepping(analysis, count, data_s, forward_s=0.08, moved=0, flag="--lr=1", **steps):
    """A run of `count` steps. Its two lines are `moved` down their file."""
    step_s, summary = data_s + forward_s, analysis.summary.as_dict()
    times = dict.fromkeys(["median_s", "p95_s", "first_tenth_s", "last_tenth_s"], step_s)
    shares = {"data": data_s / step_s, "forward": forward_s / step_s}
    place = {"file": "/src/train.py", "function": "main"}
    return changed(
        analysis,
        training={"start_s": 1, "end_s": 1 + count * step_s},
        wall_s=2 + count * step_s,
        steps={"unit": "loop iteration", "count": count, "per_s": 1 / step_s, **times} | steps,
        sections=shares,
        lines=[
            place | {"line": 7 + moved, "source": "x = load()", "share": shares["data"]},
            place | {"line": 8 + moved, "source": "y = model(x)", "share": shares["forward"]},
        ],
        processes=[summary["processes"][0] | {"command": ["python", "train.py", flag]}],
    ).summary


def gated(tmp_path, before, after, *options):
    for name, summary in (("a.json", before), ("b.json", after)):
        (tmp_path / name).write_text(json.dumps(summary.as_dict()))
    done = mlprobe("compare", "a.json", "b.json", "--fail-if-slower=5", *options, cwd=tmp_path)
    return done.returncode, " ".join((done.stdout + done.stderr).replace("│", "").split())


def test_more_steps_are_not_slower_and_both_commands_are_shown(analysis, tmp_path):
    few, many = (stepping(analysis, n, 0.02, flag=f"--steps={n}") for n in (40, 250))
    result = compare([few], [many])
    assert (result["judged_by"], result["per_step"]["outcome"]) == ("step", "no_change")
    assert (result["outcome"], result["change"]) == ("slower", 5.25)  # still of training time
    status, said = gated(tmp_path, few, many)
    assert status == 0
    for expected in ("--steps=40", "--steps=250", "work in a step may differ", "add --by time"):
        assert expected in said
    assert gated(tmp_path, few, many, "--by=time")[0] == 1


def test_fewer_but_slower_steps_fail_the_gate_with_the_section_and_line(
    analysis, tmp_path, open_page
):
    before, after = stepping(analysis, 500, 0.02), stepping(analysis, 200, 0.07, moved=1)
    status, said = gated(tmp_path, before, after)
    assert (status, "50.0% slower in each loop iteration" in said) == (1, True)
    result = compare([before], [after])
    change = result["per_step"]
    assert (change["section"], change["line"]["line"]) == ("data", 8)
    assert [line["change_s"] for line in change["lines"]] == pytest.approx([0.05, 0])
    report = view.render(result, {"before": HOSTILE, "after": "b"})
    page = open_page(report, viewport={"width": 360, "height": 740})
    assert "x = load()" in page.inner_text("#lines")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def with_lines(analysis, step_s, times_s):
    """`times_s` is keyed by file, line and text."""
    lines = [
        {"file": file, "function": "main", "line": line, "source": text, "share": time_s / step_s}
        for (file, line, text), time_s in times_s.items()
    ]
    summary = stepping(analysis, 100, step_s - 0.08)
    return msgspec.convert(summary.as_dict() | {"lines": lines}, type(summary))


@pytest.mark.parametrize("moved", [0, 14, -14])
@pytest.mark.parametrize("seen_before", [True, False])
@pytest.mark.parametrize(("slowed", "double"), [(163, 177), (177, 163)])
def test_lines_with_the_same_text_are_told_apart(analysis, moved, seen_before, slowed, double):
    steady = {("a.py", 150, "x = load()"): 0.05, ("a.py", double, "y = f(x)"): 0.04}
    was = steady | ({("a.py", slowed, "y = f(x)"): 0.01} if seen_before else {})
    now = steady | {("a.py", slowed, "y = f(x)"): 0.11}
    now = {(file, line + moved, text): time_s for (file, line, text), time_s in now.items()}
    change = compare([with_lines(analysis, 0.1, was)], [with_lines(analysis, 0.2, now)])["per_step"]
    assert change["line"]["line"] == slowed + moved
    expected = [0.1 if seen_before else 0.11, 0, 0]
    assert [line["change_s"] for line in change["lines"]] == pytest.approx(expected)


def test_a_line_that_only_enters_the_list_has_not_changed(analysis):
    def run(lines):
        return with_lines(analysis, 0.1, {("a.py", n, f"f{n}()"): 0.0045 for n in lines})

    change = compare([run(range(20))] * 3, [run(range(1, 21))] * 3)["per_step"]
    assert [line for line in change["lines"] if line["significant"]] == []


def test_the_same_text_in_two_files_is_two_lines(analysis):
    first, second = ("/src/encoder.py", 9, "return f(x)"), ("/src/decoder.py", 9, "return f(x)")
    before = with_lines(analysis, 0.1, {first: 0.05, second: 0.05})
    after = with_lines(analysis, 0.2, {first: 0.15, second: 0.05})
    assert compare([before], [after])["per_step"]["line"]["file"] == first[0]


def test_marked_samples_decide_where_the_batch_changed(analysis):
    small = stepping(analysis, 400, 0.02, samples_per_s=320)
    large = stepping(analysis, 200, 0.04, 0.12, samples_per_s=400)
    change = compare([small], [large])["per_step"]
    assert (change["unit"], change["outcome"], change["change"]) == ("sample", "faster", -0.2)


def test_steps_of_different_units_are_not_compared(analysis):
    loops, passes = (
        stepping(analysis, 100, 0.02),
        stepping(analysis, 400, 0.02, unit="backward pass"),
    )
    with pytest.raises(MlprobeError, match=r"cannot compare unlike steps: .* backward pass"):
        compare([loops], [passes])
    result = compare([loops], [passes], "time")
    assert (result["judged_by"], result["per_step"]) == ("time", None)
    assert "backward pass" in result["notes"][0]
    with pytest.raises(MlprobeError, match="cannot compare by the step"):
        compare([loops], [passes], "step")


def test_nothing_takes_less_than_no_time(analysis):
    slow, fast = (stepping(analysis, count, 0.02) for count in (5000, 50))
    assert -1 < compare([slow], [fast])["low"] < -0.99
    assert compare([slow, fast], [fast, fast])["low"] == -1


def test_waiting_for_a_core_is_not_blamed_on_the_code(analysis):
    def run(cpu_s, queue_s):
        training = {"start_s": 0, "end_s": cpu_s + queue_s}
        shares = {"cpu": cpu_s / (cpu_s + queue_s), "cpu_queue": queue_s / (cpu_s + queue_s)}
        keys = {"resources": shares, "activities": {"compute": 1.0}, "steps": None}
        return changed(analysis, training=training, **keys).summary

    headline = compare([run(10, 0)], [run(4.3, 6.8)])["headline"]
    assert headline.endswith("Waiting for a core rose by 6.8 s, while the rest fell by 5.7 s.")
    assert "Compute accounts for all of it" in compare([run(4, 8)], [run(6, 12)])["headline"]
