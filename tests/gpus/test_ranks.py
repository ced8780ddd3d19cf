"""Ranks whose GPUs are busy whether they work or wait in a collective."""

import pytest

from tests.gpus.recordings import PID, Gpu, Network, Rank, analyzed
from tests.gpus.test_rules import LATE, OURS, WAITS, call, kinds

# Where the nodes exchange their gradients, the fix is to send fewer bytes or to move them faster.
OF_THE_LINK = {"half_gradients", "accumulate", "faster_link"}


def equals(folder, count, network=None, sm=None, shares=WAITS, busy=100):
    """Without `sm` the GPUs are from before Hopper."""
    counters = {} if sm is None else {"sm_percent": sm}
    gpus = [Gpu(busy, {PID + n: busy}, counters=counters) for n in range(count)]
    return analyzed(folder, [Rank(shares)] * count, gpus, network=network).summary


@pytest.mark.parametrize(("count", "sm"), [(4, None), (4, 15), (1, None)])
def test_every_rank_of_a_node_waits_for_its_full_link(tmp_path, count, sm):
    summary = equals(tmp_path, count, Network(2, tcp=1), sm)
    assert (call(summary), kinds(summary)) == (("network", "medium"), ["saturated_link"])
    assert summary.verdict.share > 0.95
    assert summary.verdict.remedy in OF_THE_LINK


@pytest.mark.parametrize("network", [Network(2, tcp=0.8), Network(2, port=0.7)])
def test_idle_sms_beside_a_busy_wire_are_waiting_for_it(tmp_path, network):
    summary = equals(tmp_path, 2, network, sm=35)
    assert (call(summary), kinds(summary)) == (("network", "low"), ["saturated_link"])
    assert summary.verdict.remedy in OF_THE_LINK
    assert summary.overlap is None


def test_without_sms_a_busy_wire_may_be_hidden_or_not(tmp_path):
    summary = equals(tmp_path, 1, Network(2, tcp=0.8))
    assert (summary.verdict.bottleneck, summary.overlap, kinds(summary)) == ("unknown", None, [])
    assert "The wire is busy" in summary.verdict.reason
    assert "costs nothing" not in " ".join(summary.verdict.evidence)


def test_full_sms_show_that_traffic_is_hidden(tmp_path):
    summary = equals(tmp_path, 1, Network(2, tcp=0.8), sm=92)
    assert (call(summary), kinds(summary)) == (("gpu", "medium"), [])
    assert summary.overlap == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    ("network", "sm"), [(None, 78), (None, None), (Network(2, port=0.2), 78)], ids=str
)
def test_healthy_ranks_are_limited_by_their_gpus(tmp_path, network, sm):
    summary = equals(tmp_path, 2, network, sm)
    assert (summary.verdict.bottleneck, kinds(summary)) == ("gpu", [])


def test_a_job_on_one_node_does_not_wait_for_its_port(tmp_path):
    summary = equals(tmp_path, 2, Network(1, port=0.8))
    assert (summary.verdict.bottleneck, summary.causes["network"], kinds(summary)) == ("gpu", 0, [])
    assert "over RDMA" not in " ".join(summary.verdict.evidence)


def test_one_recorded_node_of_several_does_wait_for_its_port(tmp_path):
    ranks = [Rank(WAITS, variables={"WORLD_SIZE": "2"})]
    gpus = [Gpu(100, {PID: 100})]
    assert call(analyzed(tmp_path, ranks, gpus, network=Network(1, port=0.85)).summary) == (
        "network",
        "medium",
    )


def test_ranks_that_are_late_in_turn_are_not_called_gpu_bound(tmp_path):
    shares = {"input": 0.2, "forward": 0.1, "backward": 0.1, "item": 0.6}
    summary = equals(tmp_path, 3, sm=30, shares=shares, busy=86)
    assert (summary.verdict.bottleneck, kinds(summary)) == ("unknown", [])
    assert "wait in collectives" in summary.verdict.reason


def under(launcher, n):
    """What a launcher tells its nth rank of three."""
    bare = {"RANK": "", "WORLD_SIZE": ""}
    srun = {"SLURM_PROCID": str(n), "SLURM_LOCALID": str(n), "SLURM_STEP_NUM_TASKS": "3"}
    mpirun = {"OMPI_COMM_WORLD_RANK": str(n), "OMPI_COMM_WORLD_LOCAL_RANK": str(n)}
    return {
        "torchrun": {"variables": {"LOCAL_RANK": str(n)}},
        "srun": {"variables": bare | srun},
        "mpirun": {"variables": bare | mpirun | {"OMPI_COMM_WORLD_SIZE": "3"}},
        "a script": {},
        "spawn": {"variables": bare, "flags": ("--multiprocessing-fork",), "has_ddp": True},
    }[launcher]


@pytest.mark.parametrize("launcher", ["torchrun", "srun", "mpirun", "a script", "spawn"])
def test_a_slow_rank_in_a_container_is_named_under_any_launcher(tmp_path, launcher):
    shares, busy = [WAITS, LATE, WAITS], [99, 50, 99]
    ranks = [Rank(shares[n], [0, 1, 2], **under(launcher, n)) for n in range(3)]
    gpus = [Gpu(busy[n], {OURS + n: busy[n]}) for n in range(3)]
    summary = analyzed(tmp_path, ranks, gpus).summary
    assert [row.pids for row in summary.gpus] == [[PID], [PID + 1], [PID + 2]]
    assert (summary.verdict.bottleneck, summary.verdict.pid) == ("straggler", PID + 1)
    assert kinds(summary) == ["slow_input"]


STAGE = {"stage": 0.2, "item": 0.8}


@pytest.mark.parametrize(
    ("shares", "its_clock", "remedy"),
    [
        (STAGE, {}, "shorter_stage"),
        (WAITS, {}, "even_batches"),
        (STAGE, {"clock_mhz": 900, "clock_events": 0x40}, "cool_gpu"),
        (WAITS, {"clock_mhz": 900}, "rebalance"),
    ],
)
def test_a_rank_with_more_work_is_told_from_a_bad_gpu(tmp_path, shares, its_clock, remedy):
    counters = [{"sm_percent": sm, "clock_mhz": 2000, "clock_events": 0} for sm in (40, 40, 85)]
    counters[2] |= its_clock
    gpus = [Gpu(99, {PID + n: 99}, counters=counters[n]) for n in range(3)]
    verdict = analyzed(tmp_path, [Rank(shares)] * 3, gpus).summary.verdict
    assert (verdict.bottleneck, verdict.pid, verdict.remedy) == ("straggler", PID + 2, remedy)
