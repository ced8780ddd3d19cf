"""The findings inside a step, on the corpus's recordings with a setting or a processor changed."""

import json

import pytest

import mlprobe
from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Spent
from mlprobe.analyzers.findings import array_calls
from mlprobe.analyzers.reduce.inside import Inside
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource
from tests.corpus.case import RECORDINGS
from tests.corpus.story import faults_of
from tests.rewrite import rewrite


@pytest.fixture
def findings(tmp_path):
    def by_kind(case, **settings):
        def edit(_, chunk):
            cells = chunk.get("settings", [])
            for place, cell in enumerate(list(cells)):
                if cell in settings:
                    cells[place + 1] = json.dumps(settings[cell])

        for path in (RECORDINGS / case).glob("*.mlprobe"):
            rewrite(path, tmp_path / case, edit)
        summary = mlprobe.load(tmp_path / case).summary
        assert faults_of(summary) == []
        return {finding["kind"]: finding for finding in summary["findings"]}

    return by_kind


def test_float32_arithmetic_on_a_processor_with_bfloat16_gets_mixed_precision(findings):
    found = findings("emulated_bfloat16_fixed", avx512_bf16=True)["unused_bfloat16"]
    assert found["remedy"] == "mixed_precision"
    assert "torch.autocast('cpu', torch.bfloat16)" in found["change"]
    assert 0.25 < found["saved_share"] < 0.5


@pytest.mark.parametrize(
    ("case", "kind", "settings"),
    [
        ("emulated_bfloat16", "slow_dtype", {"avx512_bf16": True}),
        ("emulated_bfloat16", "unused_bfloat16", {"avx512_bf16": True}),
        ("tiny_operators", "unused_bfloat16", {"avx512_bf16": True}),
        ("unfused_adam", "unfused_optimizer", {"version": "2.3.1"}),
        ("convolutions", "channels_first", {"compile": True}),
        ("unsharded_loader", "unsharded_data", {"dataset": "Subset"}),
        ("unsharded_loader", "unsharded_data", {"sampler": "RankSampler"}),
    ],
)
def test_a_job_that_would_not_gain_is_not_told_it_would(findings, case, kind, settings):
    assert kind not in findings(case, **settings)


def test_an_optimizer_with_momentum_is_not_simply_given_sparse_gradients(findings):
    found = findings("dense_embedding", momentum=0.9)["dense_embedding"]
    assert (found["remedy"], found["effect"]) == ("sparse_optimizer", "changes")


def test_batches_that_are_padded_to_their_longest_are_grouped_by_length(findings):
    found = findings("padded_to_longest", beyond_longest_share=0)["padding"]
    assert found["remedy"] == "batch_by_length"


@pytest.mark.parametrize(
    ("case", "lines"),
    [
        ("few_rows_indexed", ["rays = points - cameras.index_select(0, camera_of)"]),
        (
            "sliced_in_a_loop",
            [
                "inputs_slices = inputs.unbind(0)",
                "state = torch.tanh(inputs_slices[t] + recur(state))",
            ],
        ),
    ],
)
def test_the_line_that_makes_a_slow_backward_operator_is_rewritten(findings, case, lines):
    code = findings(case)["slow_backward"]["change"].splitlines()
    assert [line for line in code if not line.startswith("#")] == lines


@pytest.mark.parametrize(
    ("function", "shapes", "dtype", "remedy"),
    [
        ("scipy.linalg.lstsq", [(5000, 60), (5000,)], "float64", "normal_equations"),
        ("scipy.linalg.lstsq", [(5000, 4000), (5000,)], "float64", None),
        ("numpy.linalg.inv", [(500, 500)], "float64", "solve_without_inverse"),
        ("numpy.linalg.inv", [(9000, 3, 3)], "float64", None),
        ("numpy.convolve", [(90_000,), (9000,)], "float64", "convolve_by_fft"),
        ("numpy.convolve", [(90_000,), (9,)], "float64", None),
        ("numpy.matmul", [(500, 500), (500, 500)], "int64", "multiply_floats"),
        ("numpy.matmul", [(500, 500), (500, 500)], "float32", None),
        ("numpy.matmul", [], "int64", None),
    ],
)
def test_a_calls_shapes_decide_whether_another_method_is_faster(function, shapes, dtype, remedy):
    inside = Inside(operator=function, shapes=shapes, dtypes=[dtype] * len(shapes))
    stack = Stack((Frame("fit", "fit.py", 1, "", "fit", "", True),), inside=inside)
    spent = Spent(stack, Activity.COMPUTE, Resource.CPU, None, {})
    method = array_calls.method_for(Cost(spent, spent, Via.OWN, Bottleneck.CPU))
    assert (method and method.remedy) == remedy
