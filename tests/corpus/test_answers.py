"""Stored recordings of real jobs, each against its known answer. README.md has the method."""

from fnmatch import fnmatch

import pytest

from mlprobe.analyzers.findings import KINDS
from tests.corpus.aspects import aspects_of, judge
from tests.corpus.case import CASES
from tests.corpus.expected_failures import REASONS, why_it_fails

ASKED = {f"{c.name}:{aspect}": (c, aspect) for c in CASES.values() for aspect in aspects_of(c)}


def marked(name):
    reason = why_it_fails(*ASKED[name])
    # A crash of the analysis is never expected.
    failure = pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError)
    return pytest.param(*ASKED[name], id=name, marks=[failure] if reason else [])


@pytest.mark.parametrize(("case", "aspect"), [marked(name) for name in ASKED])
def test_the_answer_is_right(case, aspect):
    right, expected, actual = judge(case, aspect)
    if not right:
        raise AssertionError(f"expected {expected}, but got {actual}\n{case.why}")


def test_each_expected_failure_names_an_aspect_that_is_asked():
    assert [p for p in REASONS if not any(fnmatch(name, p) for name in ASKED)] == []


def test_every_kind_of_finding_is_required_by_a_case():
    answers = [case.answer for case in CASES.values()]
    required = {kind for a in answers for kind in (*a.get("found", ()), *a.get("findings", ()))}
    # No case was recorded on a GPU. Theirs are built, in tests/gpus.
    on_gpus = {"launch_bound", "gpu_sync", "gpu_copies", "gpu_shared", "gpu_throttled"}
    on_gpus.add("small_batch")
    # Only a profiler trace shows `slow_collectives`. Its cases are in tests/traces.
    # No case was recorded on a processor with bfloat16. tests/analyzers builds that one.
    assert KINDS - required == {*on_gpus, "full_precision", "slow_collectives", "unused_bfloat16"}
