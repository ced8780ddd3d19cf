"""What counts as a trace, as communication, and as the traced work."""

import random

import pytest

import mlprobe
from tests.traces.built import Trace, folder_of


def summary_of(trace, tmp_path):
    return mlprobe.load(trace.write(tmp_path / "trace.json.gz")).summary


def after_compute(category, name):
    """30 ms of compute, and then 70 ms of this."""
    trace = Trace()
    trace.step(0, 100)
    trace.kernel(0, 30)
    trace.add(category, name, 30, 70, pid=0, tid=9, device=0)
    return trace


@pytest.mark.parametrize(
    ("category", "name", "part"),
    [
        ("kernel", "void dpsk::ep::internode::dispatch<true, 4>(int4*, float*)", "collectives"),
        ("kernel", "void deep_ep::intranode::combine<__nv_bfloat16, 8>(int*)", "collectives"),
        ("kernel", "void (anonymous namespace)::one_shot_all_reduce_kernel<8>()", "collectives"),
        ("kernel", "void tensorrt_llm::kernels::oneShotAllReduceKernel<half>()", "collectives"),
        ("gpu_memcpy", "Memcpy PtoP (Device -> Device)", "collectives"),
        ("kernel", "triton_poi_fused_all_reduce_mul_3", "kernels"),
        ("kernel", "void at::native::reduce_kernel<512, ncclLike>(int)", "kernels"),
        ("kernel", "void dpsk::gemm::fp8_gemm_kernel<7168u>(float*)", "kernels"),
        ("gpu_memcpy", "Memcpy DtoD (Device -> Device)", "kernels"),
        ("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", "copies"),
        ("kernel", "CopyHostToDevice", "copies"),
        ("mtia_ccp_events", "pe_exe", "kernels"),
        ("mtia_ccp_events", "dma_request", "copies"),
    ],
)
def test_an_event_on_a_gpu_goes_to_its_part(tmp_path, category, name, part):
    summary = summary_of(after_compute(category, name), tmp_path)
    assert summary["trace"]["parts"][part] == (1 if part == "kernels" else 0.7)
    assert summary["gpu_time"][0]["communication_s"] == (0.07 if part == "collectives" else 0)
    assert summary["trace"]["kernels"][0]["name"] == name


@pytest.mark.parametrize("length", [20_000, 500_000])
def test_a_trace_is_known_behind_any_amount_of_metadata(tmp_path, length):
    trace = Trace(metadata=random.Random(0).randbytes(length).hex())
    trace.kernel(0, 30)
    assert summary_of(trace, tmp_path)["gpu_time"][0]["compute_s"] == 0.03


def test_kernels_that_were_queued_before_tracing_began_are_not_in_the_span(tmp_path):
    trace = Trace()
    trace.step(0, 100)
    trace.kernel(0, 40)
    trace.events = [event for event in trace.events if event["cat"] != "cuda_runtime"]
    trace.kernel(40, 60, launched=1)
    summary = summary_of(trace, tmp_path)
    assert summary["gpu_time"][0]["span_s"] == 0.06
    assert summary["trace"]["parts"]["kernels"] == 1  # the GPU was busy all the same


@pytest.mark.parametrize(
    ("second", "element", "wait_s"),
    [((20, 50), "long", 0.02), ((20, 50), "unsigned char", None), ((50, 110), "long", None)],
)
def test_calls_are_one_collective_if_they_are_alike_and_end_together(
    tmp_path, second, element, wait_s
):
    traces = [Trace(rank, 2) for rank in range(2)]
    for trace, (start, end), kind in zip(traces, [(0, 50), second], ["long", element], strict=True):
        trace.step(0, 400)
        shapes = {"Input Dims": [[384]], "Input type": [kind]}
        trace.add("user_annotation", "nccl:all_to_all", start, 1, **shapes)
        trace.collective(start, end, "ncclKernel_SendRecv", launched=start + 0.5)
        for later in (150, 200, 320):  # these show that the clocks agree
            trace.collective(later, later + 10, "ncclKernel_SendRecv")
    traces[0].collective(380, 390, "ncclKernel_SendRecv")
    rows = mlprobe.load(folder_of(traces, tmp_path)).summary["trace"]["collectives"]
    [row] = (row for row in rows if row["operation"] == "all_to_all")
    assert row["wait_s"] == pytest.approx(wait_s, abs=1e-5)
