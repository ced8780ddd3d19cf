import subprocess
import sys

import pytest

from mlprobe.agents import launchers
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.recording.masking.commands import mask_command
from tests.cluster.places import JOBS, in_private_network, ranks
from tests.harness import MLPROBE, profile, require, require_module, require_program, summary_in

SPIN = [sys.executable, "-c", "import time\nwhile time.process_time() < 1: pass"]
RUN = [*MLPROBE, "run", "--"]
TORCHRUN = ["torchrun", "--nproc-per-node", 2, "--no-python"]


def the_run(folder):
    (run,) = (folder / "reports").iterdir()
    return run


def assert_one_report_of_two_ranks(folder, done):
    run = the_run(folder)
    assert ranks(summary_in(run)) == [0, 1]
    assert done.stderr.count("Report:") == 1
    tables = analyze_paths([run]).tables
    assert len(tables["nodes"]) == 1
    usage = tables["usage"]
    # Counted once for each agent, both figures would be twice as large.
    assert usage.host_cpu_s.sum() <= 1.3 * tables["nodes"].cores[0] * usage.end_s.max()
    assert 1 < usage.cpu_s.sum() < 1.7 * sum(p["cpu_s"] for p in summary_in(run)["processes"])


@pytest.mark.parametrize("inside", [False, True], ids=["outside", "inside"])
@pytest.mark.parametrize("launcher", [["mpirun", "-n", 2], TORCHRUN], ids=["mpirun", "torchrun"])
def test_ranks_are_found_on_either_side_of_a_launcher(tmp_path, launcher, inside):
    require_module("torch") if launcher is TORCHRUN else require_program("mpirun")
    command = [*launcher, *RUN] if inside else [*RUN, *launcher]
    assert_one_report_of_two_ranks(tmp_path, in_private_network(tmp_path, *command, *SPIN))


def test_each_task_of_srun_joins_its_steps_run(tmp_path):
    require_program("srun")
    done = in_private_network(tmp_path, "bash", JOBS / "slurm.sh", "srun", "-n", 2, *RUN, *SPIN)
    assert the_run(tmp_path).name == "job-1.0"
    assert_one_report_of_two_ranks(tmp_path, done)


def test_open_mpis_repeating_id_names_two_runs(tmp_path):
    require_program("mpirun")
    # In one write, or the two ranks' lines could mix.
    show = "import os; from mlprobe.agents.launchers import job_id"
    show += "; os.write(1, f'{job_id(os.environ)} '.encode())"
    first, second = (
        in_private_network(tmp_path, "mpirun", "-n", 2, sys.executable, "-c", show).stdout.split()
        for _ in range(2)
    )
    assert first[0] == first[1] != second[0] == second[1]


def test_a_process_that_two_agents_recorded_counts_once(tmp_path):
    summary = profile(tmp_path, *MLPROBE, "run", "-o", tmp_path, "--", *SPIN)
    assert len(list(tmp_path.glob("*.mlprobe"))) == 2
    assert [p["command"] for p in summary["processes"] if p["role"] == "worker"] == [
        mask_command(SPIN)
    ]


def test_the_nearest_launcher_gives_the_rank(tmp_path):
    script = 'for rank in 0 1; do PMI_RANK=$rank "$@" & done; wait'
    assert ranks(profile(tmp_path, "env", "RANK=7", "sh", "-c", script, "sh", *SPIN)) == [0, 1]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_JOB_ID=5 SLURM_STEP_ID=0 TORCHELASTIC_RUN_ID=x", "5.0"),
        ("SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_RESTART_COUNT=2", "5.r2.0"),
        ("SLURM_JOB_ID=5 OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=9", "5.9"),
        ("SLURM_JOB_ID=5 OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=9 SLURM_STEP_ID=0", "5.9"),
        ("TORCHELASTIC_RUN_ID=none", None),
        ("LSB_JOBID=5 LSB_JOBINDEX=0", "5"),
        ("LSB_JOBID=5 LSB_JOBINDEX=3", "5_3"),
        ("SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_PTY_PORT=9 SLURM_STEP_NUM_TASKS=1", None),
        ("SLURM_JOB_ID=5 SLURM_STEP_ID=1 SLURM_PTY_PORT=9 SLURM_STEP_NUM_TASKS=2", "5.1"),
    ],
)
def test_job_ids(variables, expected):
    assert launchers.job_id(dict(pair.split("=") for pair in variables.split())) == expected


def test_a_compiled_program_is_seen_to_spin_in_mpi(tmp_path):
    require_program("mpicc")
    subprocess.run(["mpicc", "-O2", "-o", tmp_path / "ranks", JOBS / "ranks.c"], check=True)
    in_private_network(tmp_path, *RUN, "mpirun", "-n", 2, "./ranks", 4, 100, 10**6, 5 * 10**6)
    summary = summary_in(the_run(tmp_path))
    (sensor,) = (row for row in summary["sensors"] if row["name"] == "mpi_samples")
    if sensor["state"] == "off":
        assert summary["verdict"]["confidence"] != "high"
    require(sensor["state"] == "ok", "perf_event_open")
    (waiter,) = (process for process in summary["processes"] if process["rank"] == 0)
    assert waiter["activities"]["parameter_exchange"] > 0
