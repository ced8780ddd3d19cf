"""Modules, operators and settings, from a kept recording of a job whose shapes are known."""

import pytest

from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.tables.inside import module_trees
from mlprobe.views.html import report_page
from tests.corpus.case import CASES
from tests.views.test_terminal import printed

CASE = CASES["known_arithmetic"]
# Of the forward pass. The backward pass does each twice, but needs no gradient of the images.
STEM, HEAD = 2 * 256 * 32 * 8 * 8 * 16 * 9, 2 * 256 * (2048 * 512 + 512 * 512)


@pytest.fixture(scope="module")
def known():
    return analyze_paths([CASE.folder], map)


def test_modules_have_their_names_classes_and_first_inputs(known):
    modules = {row["name"]: row for row in known.summary.as_dict()["modules"]}
    described = {
        name: [modules[name][key] for key in ("class", "shape", "dtype")] for name in modules
    }
    assert described["stem"] == ["Conv2d", [256, 16, 8, 8], "float32"]
    assert described["head.0"] == ["Linear", [256, 2048], "float32"]
    assert modules["head.0"]["backward_share"] > modules["head.0"]["forward_share"] > 0.1


def test_a_modules_share_is_no_less_than_its_operators(known):
    summary = known.summary
    for module in summary.modules:
        operators = sum(row.share for row in summary.operators if row.module == module.name)
        assert operators <= module.share + 0.001
    [root] = module_trees(summary)
    assert root.share == pytest.approx(sum(module.share for module in summary.modules))
    assert root.children["head"].share > root.children["head"].children["0"].share


def test_the_rate_over_the_arithmetics_time_is_the_jobs_arithmetic(known):
    summary, [clock] = known.summary, CASE.clock
    on_core = summary.resources["cpu"] / (summary.resources["cpu"] + summary.resources["cpu_queue"])
    seconds = summary.arithmetic.share * on_core * summary.training_s
    ours = summary.arithmetic.flops_per_s * seconds
    assert ours == pytest.approx(clock["steps"] * (2 * STEM + 3 * HEAD), rel=0.05)


def test_the_settings_are_listed_with_the_users_line(known):
    settings = {(row.owner, row.name): row for row in known.summary.settings}
    workers = settings["DataLoader", "num_workers"]
    assert (workers.value, workers.variable, workers.line) == (0, "loader", 24)


def test_the_terminal_and_the_page_show_them(known):
    for text in (printed(known, height=40), report_page.render(known)):
        assert "AddmmBackward0" in text and "256×2048 float32" in text


def test_the_call_tree_goes_on_to_the_operator(known):
    assert ("head.0 (Linear)", "AddmmBackward0") in {
        path[-2:] for path in known.tables["costs"].path
    }


def test_an_older_recording_has_none_of_them():
    summary = CASES["ddp_fast_link"].summary
    assert [summary[key] for key in ("modules", "operators", "arithmetic", "settings")] == [
        None
    ] * 4
