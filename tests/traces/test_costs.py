"""A trace's call paths, and the evidence that its remedies need."""

import pytest

import mlprobe
from mlprobe.importers.traces.kinds import is_float32_product, is_half_precision
from tests.traces.built import GEMM, LOADER, Trace, data_parallel, folder_of
from tests.traces.record import FOLDER
from tests.traces.test_verdicts import built, launch_bound, summary_of

SGEMM = "ampere_sgemm_128x64_tn"
BACKWARD = "autograd::engine::evaluate_function: AddmmBackward0"


def shares(profile):
    return profile.tables["costs"].groupby("path").share.sum().to_dict()


def remedies(summary):
    return {finding["kind"]: finding["remedy"] for finding in summary["findings"]}


def test_a_kernel_lies_under_the_code_that_launched_it_long_before(tmp_path):
    def job(trace, now):
        trace.add("python_function", "job/train.py(7): step", now, 100)
        trace.add("python_function", "torch/nn/modules/module.py(1743): _call_impl", now + 0.1, 2)
        trace.add("python_function", f"nn.Module: Linear_{now}", now + 0.2, 1.5)
        trace.kernel(now + 1, 29, "forward_kernel", launched=now + 1)
        trace.add("user_annotation", "penalty", now + 3, 2)
        trace.kernel(now + 30, 70, "penalty_kernel", launched=now + 4)

    profile = mlprobe.load(built(job).write(tmp_path / "trace.json"))
    found, step = shares(profile), "train.py:7  step"
    assert found[step, "Linear", "aten::mm", "forward_kernel"] == pytest.approx(0.29, abs=0.005)
    assert found[step, "penalty", "aten::mm", "penalty_kernel"] == pytest.approx(0.7, abs=0.005)
    assert profile.tables["costs"].seconds.sum() == pytest.approx(0.5)


def test_a_wait_has_beneath_it_only_what_the_late_rank_did_more_of(tmp_path):
    traces = [Trace(rank, 2) for rank in range(2)]
    for now in range(0, 500, 100):
        for trace in traces:
            trace.step(now, 100)
            trace.kernel(now, 40, "shared")
        traces[1].add("user_annotation", "metrics", now + 39, 2)
        traces[1].kernel(now + 40, 50, "extra")
        traces[0].collective(now + 40, now + 100, launched=now + 2)
        traces[1].collective(now + 90, now + 100, launched=now + 45)
    costs = mlprobe.load(folder_of(traces, tmp_path)).tables["costs"]
    [wait] = costs[costs.cause == "straggler"].itertuples()
    assert wait.path[-3:] == ("metrics", "aten::mm", "extra") and "all_reduce" in wait.path
    assert wait.share == pytest.approx(0.25)


def test_a_real_jobs_costs_add_up_to_its_parts():
    profile = mlprobe.load(FOLDER / "traces")
    costs, trace = profile.tables["costs"], profile.summary["trace"]
    traced_s = sum(rank["traced_s"] for rank in trace["ranks"])
    assert costs.seconds.sum() == pytest.approx(traced_s, rel=1e-4)
    waits = costs[costs.cause == "straggler"]
    assert waits.share.sum() == pytest.approx(trace["parts"]["wait"], abs=1e-3)
    assert waits.path.iloc[0][:2] == ("backward", "all_reduce")
    assert "aten::matmul" in waits.path.iloc[0]
    [finding] = profile.summary["findings"]
    assert finding["saved_share"] == pytest.approx(trace["parts"]["wait"], abs=1e-3)


@pytest.mark.parametrize(
    ("kernels", "major", "found"),
    [
        ([SGEMM], 8, {"full_precision": "mixed_precision"}),
        ([SGEMM], 7, {"full_precision": None}),
        ([SGEMM, GEMM], 8, {}),
        (["sm90_xmma_gemm_e4m3f32_f32f32_tn"], 9, {}),
        (["my_own_kernel"], 9, {}),
    ],
)
def test_mixed_precision_needs_float32_products_and_bfloat16(tmp_path, kernels, major, found):
    def job(trace, now):
        for number, name in enumerate(kernels):
            trace.kernel(now + number * 100 / len(kernels), 100 / len(kernels), name)

    trace = built(job, deviceProperties=[{"computeMajor": major}])
    assert remedies(summary_of(trace, tmp_path)) == found


@pytest.mark.parametrize(
    ("kernel", "half"),
    [
        ("volta_scudnn_128x128_stridedB_splitK_small_nn_v1", False),
        ("void cudnn::detail::dgrad_engine<float, 512, 6, 5, 3, 3, 3, false>(int)", False),
        ("Cijk_Alik_Bljk_SB_Bias_AS_SAV_UserArgs_MT64x16x32", False),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", False),
        ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n", True),
        ("Cijk_Alik_Bljk_BBS_BH_Bias_HAS_SAV", True),
        ("volta_h884gemm_128x128_ldg8_nn", True),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", True),
    ],
)
def test_a_products_name_gives_its_precision(kernel, half):
    assert (is_half_precision(kernel), is_float32_product(kernel)) == (half, not half)


@pytest.mark.parametrize(
    ("loader", "called", "remedy", "effect"),
    [
        (LOADER, "__getitem__", "more_loaders", "changes"),
        (LOADER, "__iter__", "more_loaders_if_safe", "changes"),
        (
            LOADER.replace("SingleProcess", "MultiProcessing"),
            None,
            "more_loaders_if_safe",
            "changes",
        ),
        ("get_batch", None, "more_loaders", "changes"),
    ],
)
def test_num_workers_is_given_only_for_a_data_set_read_by_index(
    tmp_path, loader, called, remedy, effect
):
    def job(trace, now):
        trace.add("user_annotation", loader, now, 70)
        if called:
            trace.add("python_function", "torch/utils/data/_utils/fetch.py(47): fetch", now + 1, 68)
            trace.add("python_function", f"data.py(9): {called}", now + 2, 66)
        trace.kernel(now + 70, 30)

    verdict = summary_of(built(job), tmp_path)["verdict"]
    assert (verdict["remedy"], verdict["effect"]) == (remedy, effect)
    assert ("num_workers=" in (verdict["change"] or "")) == (called == "__getitem__")


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("Memcpy HtoD (Pageable -> Device)", "copy_ahead"),
        ("Memcpy HtoD (Pinned -> Device)", None),
        ("Memcpy DtoH (Device -> Pageable)", "copy_back_less"),
    ],
)
def test_a_copys_remedy_follows_its_direction_and_its_memory(tmp_path, name, remedy):
    def job(trace, now):
        trace.add("gpu_memcpy", name, now, 60, 0, 7)
        trace.kernel(now + 60, 40)

    assert remedies(summary_of(built(job), tmp_path)) == {"gpu_copies": remedy}


def test_the_hosts_traced_time_is_no_saving(tmp_path):
    [finding] = summary_of(built(launch_bound), tmp_path)["findings"]
    assert finding["change"] and finding["saved_share"] is None


@pytest.mark.parametrize(
    ("operation", "dtype", "wrapper", "world_size", "remedy", "saved"),
    [
        ("allreduce", "Float", "DistributedDataParallel", 2, "half_gradients", 0.35),
        ("allreduce", "BFloat16", "DistributedDataParallel", 2, "accumulate", 0.525),
        ("allreduce", "Float", "DistributedDataParallel", 64, None, None),
        ("allreduce", "Float", "TensorParallelBlock", 2, None, None),
        ("all_to_all", "Float", "DistributedDataParallel", 2, "half_tokens", 0.35),
        ("all_to_all", "BFloat16", "DistributedDataParallel", 2, None, None),
    ],
)
def test_a_collectives_remedy_follows_what_it_sends(
    tmp_path, operation, dtype, wrapper, world_size, remedy, saved
):
    traces = data_parallel(
        lambda _: [30, 30], 70, group=[0, 1], operation=operation, world_size=world_size
    )
    for trace in traces:
        for event in trace.events:
            if "dtype" in event["args"]:
                event["args"]["dtype"] = dtype
        for now in range(0, 600, 100):
            trace.add("user_annotation", f"{wrapper}.forward", now, 0.5)
            trace.add("cpu_op", BACKWARD, now + 0.8, 1)
    [finding] = mlprobe.load(folder_of(traces, tmp_path)).summary["findings"]
    assert (finding["kind"], finding["remedy"]) == ("slow_collectives", remedy)
    assert finding["saved_share"] == (saved and pytest.approx(saved, abs=0.01))
