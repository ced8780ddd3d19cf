"""Real jobs whose bottleneck is known by construction: every row of the verdict table."""

import json
import os
import socket
import sys
import threading
import time

import pytest

from tests.harness import JOBS, in_lab, job, profile, require_module, roles, verdict

pytestmark = pytest.mark.alone


def pair(folder, scenario, *arguments, **options):
    return in_lab(folder, *job("pair.py", scenario, *arguments), **options)[0]


def ddp(folder, *arguments, **options):
    require_module("torch")
    return in_lab(folder, *job("ddp.py", "--seconds", 4, *arguments), **options)[0]


def test_torchrun_on_a_plain_script_ends_in_a_verdict_and_a_report(tmp_path):
    require_module("torch")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    summary = profile(tmp_path, *torchrun, "--nproc-per-node=2", JOBS / "ddp.py", "--seconds=4")
    assert verdict(summary, "activity") == ("cpu", "compute")
    assert roles(summary) == ["launcher", "worker", "worker"]
    assert {p["rank"] for p in summary["processes"] if p["role"] == "worker"} == {0, 1}
    assert summary["resources"]["network"] == 0
    assert summary["training"]["start_s"] > 1
    assert "CPU-bound" in (tmp_path / "report.html").read_text()


def test_ddp_is_network_bound_on_a_slow_link_even_while_openmp_spins(tmp_path):
    spinning = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "active"}
    summary = ddp(tmp_path, "--batch", 128, bandwidth="50mbit", env=spinning)
    assert verdict(summary, "activity") == ("network", "parameter_exchange")
    assert sum(process["cpu_s"] for process in summary["processes"]) > 6


def test_ddp_is_network_bound_on_a_slow_link(tmp_path):
    assert verdict(ddp(tmp_path, bandwidth="50mbit"), "confidence") == ("network", "high")


def test_ddp_is_cpu_bound_on_a_fast_link(tmp_path):
    assert verdict(ddp(tmp_path, bandwidth="10gbit"), "activity") == ("cpu", "compute")


def test_a_slow_ddp_rank_is_named(tmp_path):
    assert verdict(ddp(tmp_path, "--fault=slow-rank"), "node") == ("straggler", "node1")


def test_gathering_objects_is_serialization(tmp_path):
    assert verdict(ddp(tmp_path, "--fault=objects"), "activity") == ("cpu", "serialization")


def test_slow_data_loaders_are_input_and_not_a_straggler(tmp_path):
    summary = ddp(tmp_path, "--fault=loader")
    assert verdict(summary) == "input"
    assert roles(summary) == ["loader", "loader", "worker", "worker"]


def test_waiting_for_a_slow_peer_is_not_network_time(tmp_path):
    summary = pair(tmp_path, "slow_rank", bandwidth="10gbit")
    assert verdict(summary, "node") == ("straggler", "node1")
    assert summary["resources"]["peer"] > 2 * summary["resources"]["network"]


def test_spinning_in_a_wait_is_not_work(tmp_path):
    assert verdict(pair(tmp_path, "polling"), "node", "activity") == ("straggler", "node1", "idle")


@pytest.mark.parametrize("scenario", ["pipeline", "stream"])
def test_a_two_stage_pipeline_names_no_straggler(tmp_path, scenario):
    summary = pair(tmp_path, scenario)
    assert verdict(summary, "node") == ("cpu", None)
    assert any("bubble" in line for line in summary["verdict"]["evidence"])


def test_a_busy_server_is_named_and_is_no_worker(tmp_path):
    summary = pair(tmp_path, "server", nodes=3)
    assert verdict(summary, "node") == ("cpu", "node0")
    assert roles(summary) == ["server", "worker", "worker"]


def test_a_cycle_in_which_bytes_advance_is_round_trips(tmp_path):
    summary = pair(tmp_path, "round_trips", bandwidth="1mbit")
    assert verdict(summary) == "network"
    assert "round trips" in summary["verdict"]["headline"]


def test_a_cycle_in_which_nothing_moves_is_a_hang(tmp_path):
    summary = pair(tmp_path, "deadlock", status=1)
    assert verdict(summary) == "unknown"
    (hang,) = summary["findings"]
    assert hang["kind"] == "hang"
    assert [stack["stack"][-1].split()[-1] for stack in hang["stacks"]] == ["take", "take"]


def test_a_client_of_an_unrecorded_process_is_unknown(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as client:
                while client.recv(1):
                    time.sleep(0.05)
                    client.sendall(b"x")

        threading.Thread(target=serve, daemon=True).start()
        port = listener.getsockname()[1]
        summary = profile(tmp_path, *job("alone.py", "client", port))
    assert verdict(summary) == "unknown"
    assert f"127.0.0.1:{port}" in summary["verdict"]["reason"]


@pytest.mark.parametrize(
    ("scenario", "expected", "expected_roles"),
    [
        ("serialize", ("cpu", "compute"), ["worker"]),
        ("threaded", ("cpu", "serialization"), ["worker"]),
        ("naps", ("idle", "idle"), ["worker"]),
        ("waits", ("idle", "idle"), ["worker"]),
        ("fed_by_process", ("input", "input"), ["loader", "worker"]),
        ("fed_by_thread", ("input", "input"), ["worker"]),
        ("pool", ("cpu", "compute"), ["driver", "worker", "worker"]),
        ("big_arguments", ("cpu", "serialization"), ["driver", "worker", "worker"]),
    ],
)
def test_jobs_on_one_machine(tmp_path, scenario, expected, expected_roles):
    summary = profile(tmp_path, *job("alone.py", scenario))
    assert verdict(summary, "activity") == expected
    assert roles(summary) == expected_roles


def test_a_busy_driver_is_named(tmp_path):
    summary = profile(tmp_path, *job("alone.py", "busy_driver"))
    driver = next(p for p in summary["processes"] if p["role"] == "driver")
    assert verdict(summary, "pid") == ("cpu", driver["pid"])


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("exec sleep 2", "idle"),
        ("timeout 2 sha256sum /dev/zero; true", "cpu"),
        ("while ((SECONDS < 3)); do ls / >/dev/null; done", "cpu"),
        ("exit 0", "unknown"),
    ],
)
def test_programs_without_python(tmp_path, script, expected):
    summary = profile(tmp_path, "bash", "-c", script)
    assert verdict(summary) == expected
    assert summary["activities"]["compute"] == 0


def test_a_job_that_keeps_its_own_account_agrees_with_ours(tmp_path):
    summary, printed = in_lab(tmp_path, *job("pair.py", "timed", 10), bandwidth="200mbit")
    for own in map(json.loads, printed.splitlines()):
        (ours,) = (p for p in summary["processes"] if p["rank"] == own["rank"])
        sent = sum(flow["sent_bytes"] for flow in summary["flows"] if flow["pid"] == ours["pid"])
        assert sent == own["sent_bytes"]
        # benchmarks/attribution.py holds the target. This only catches time put in the wrong place.
        for activity, share in own["shares"].items():
            assert ours["activities"][activity] == pytest.approx(share, abs=0.15)
    assert len(printed.splitlines()) == 2
    for shares in (summary["activities"], summary["resources"]):
        assert sum(shares.values()) == pytest.approx(1)


def test_a_sleeping_parent_is_not_credited_with_what_its_children_did(tmp_path):
    script = 'timeout 30 sh -c \'"$@"; true\' sh "$@"'
    summary = profile(tmp_path, "sh", "-c", f"exec {script}", "sh", *job("alone.py", "pool"))
    assert roles(summary) == ["driver", "launcher", "launcher", "worker", "worker"]
